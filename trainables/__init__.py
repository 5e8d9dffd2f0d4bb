"""What is tuned: data, models and the training loop. Nothing here knows about studies."""
