"""Settings, presets and their file. Nothing here imports torch, so that `--help` and flag errors are quick."""
