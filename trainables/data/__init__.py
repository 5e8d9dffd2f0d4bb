"""Labelled images: read once into a cache on each machine, then shared by memory mapping."""
