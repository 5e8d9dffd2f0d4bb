"""Replays recorded curves through our search and through the peers', on virtual workers."""
