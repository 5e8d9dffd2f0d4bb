# tunefleet's side of `python -m scripts.benchmark same-score`. All else is left at its default.
name: wide_builder
model: wide_builder.py:build_model
data: {dataset: cifar10}
objective: val_accuracy
search: {trials: 1000}  # the benchmark sets a time limit
