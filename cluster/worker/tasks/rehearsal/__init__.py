"""Trains a builder's model on a few images before the study, to find out how it must be run."""
