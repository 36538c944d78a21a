"""What a section of Teach offers to the other tabs."""

from typing import NamedTuple

import gradio as gr


class Taught(NamedTuple):
    name: str
    actions: gr.Row
    """Shown once there is a model. The button that leads to Chat is added to it."""
    model: gr.State
    """The path of the model that was made, or None."""
