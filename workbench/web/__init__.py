"""The page and the HTTP routes. The only package that imports gradio."""
