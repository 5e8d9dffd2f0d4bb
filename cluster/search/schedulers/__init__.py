"""Schedulers decide which trials continue after each rung."""
