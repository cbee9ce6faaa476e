"""The benchmarks for a GPU: `python -m benchmarks.gpu`."""
