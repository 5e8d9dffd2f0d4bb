"""Labelled images: decoded once into a cache on each machine, which all its workers read."""
