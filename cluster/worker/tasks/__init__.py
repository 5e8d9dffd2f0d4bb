"""The kinds of thing that a study tunes: a built-in model, a builder or a trainable."""
