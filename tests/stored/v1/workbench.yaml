# Start with: workbench --config FOLDER/workbench.yaml
# Paths are relative to this file.
version: 1
profile: kiosk
model: models/tiny-Q8_0.gguf
models: []
hub_mirror: hub
title: 展厅 kiosk
system_prompt: Be kind.
language: zh
idle_seconds: 45
device_name: Board
context: 256
