"""Orchestration of studies. The Python API is `cluster.study`."""
