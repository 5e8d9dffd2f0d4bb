"""The benchmarks. Each module is one case of `python -m scripts.benchmark`."""
