"""The built-in models. Each takes images as floats in [0, 1] and returns float32 logits."""
