"""The training loop for Keras classifiers, with its optimizers, schedules and metrics."""
