# Start with: workbench --config FOLDER/workbench.yaml
# Paths are relative to this file.
version: 1
profile: kiosk
model: models/a.gguf
models: []
hub_mirror: hub
title: Edge LLM Workbench
system_prompt: ''
language: auto
idle_seconds: 120
device_name: null
context: 4096
