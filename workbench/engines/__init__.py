"""What answers a request: the contract, the process that runs a local model, and the engines themselves."""
