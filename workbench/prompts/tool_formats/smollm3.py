"""SmolLM3 writes calls as Qwen does. Its template takes the tools under another name, and drops earlier calls."""

from dataclasses import replace

from workbench.prompts.tool_formats import qwen

# The second sign is for copies of the template that have had the tools taken out.
FORMAT = replace(qwen.FORMAT, signs=("xml_tools", "Reasoning Mode: /"), tools_variable="xml_tools")
