"""Benchmarks and stress tests. Run each from the checkout, as `python -m scripts.NAME`."""
