"""Decides what trains next. Nothing here does I/O."""
