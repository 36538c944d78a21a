"""What runs in a local engine's own process: the scheduler, the prefix cache, sampling and drafting."""
