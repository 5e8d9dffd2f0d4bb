"""Faults at random moments, and a count of what they cost."""
