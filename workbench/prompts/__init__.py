"""A request and its parts, and how they become a prompt: what cases, the engines and Tokens all use."""
