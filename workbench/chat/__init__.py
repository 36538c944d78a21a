"""Chat: one contract for front ends, one scheduler for local back ends, and the engines themselves."""
