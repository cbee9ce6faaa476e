"""The product beside its peers, timed in one run. See docs/benchmarks.md."""
