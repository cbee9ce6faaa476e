"""The headline models in PyTorch, one in each file: the peers of `steps` and `inference`.

A model has `loss` with its noise, and `predict` or `embed` where ours has. Each takes the weights,
a batch, our config `c` and the data's `spec`.
"""
