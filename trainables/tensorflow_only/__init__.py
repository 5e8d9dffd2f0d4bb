"""The one place that is specific to TensorFlow."""
