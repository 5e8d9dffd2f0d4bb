"""Where each trial is heading, and what it is worth to train it further.

A *stop* is an epoch at which scores are compared: each rung, and then `max_epochs`.
"""
