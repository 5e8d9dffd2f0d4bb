"""Where each trial is heading, and what it is worth to train it further."""
