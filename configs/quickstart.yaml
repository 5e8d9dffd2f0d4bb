# An ASHA search of small CNNs on scikit-learn's 8x8 digits. It needs no download.
name: quickstart
data: {dataset: digits, validation: 0.2}
model: cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  learning_rate: {min: 1e-3, max: 1e-2, log: true}
  width: [16, 32, 64]
  dropout: {min: 0.0, max: 0.3}
  blocks: 2
  schedule: cosine
search: {scheduler: asha, trials: 8, min_epochs: 2, max_epochs: 12}
resources: {gpus: 0}
