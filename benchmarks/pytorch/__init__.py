"""The `quick` presets of the six headline models, in PyTorch. Nothing here imports zoo."""
