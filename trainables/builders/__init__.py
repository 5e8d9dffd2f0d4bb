"""Runs keras-tuner builders and HyperModels, unchanged, on the tuned code path."""
