version: 1

# The Space's card. README.md starts with the same keys.
card:
  title: Edge LLM Workbench
  emoji: 🧰
  colorFrom: blue
  colorTo: indigo
  sdk: gradio
  sdk_version: 6.34.0
  python_version: "3.11"
  app_file: app.py
  license: mit
  short_description: Teach, test and ship small language models
  models:
    - HuggingFaceTB/SmolLM2-360M-Instruct
    - HuggingFaceTB/SmolLM2-135M-Instruct

# What `python app.py` starts with; see docs/settings.md. The profile counts only on a Space.
settings:
  profile: public
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  models:
    - HuggingFaceTB/SmolLM2-135M-Instruct
