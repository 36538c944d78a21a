"""Every use of Gradio's internals. They belong to the pinned version, and are checked at start-up."""
