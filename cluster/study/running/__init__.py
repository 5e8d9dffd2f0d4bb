"""Starts or continues a study, and sees the run to its end."""
