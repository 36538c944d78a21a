"""The service that front ends talk to, the pool of loaded models, and conversations."""
