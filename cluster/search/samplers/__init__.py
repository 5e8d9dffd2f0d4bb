"""Samplers choose each new trial's parameters."""
