# The classic tutorial CNN for CIFAR-10, as one trial: 32, 48 and 48 filters, then three dense layers.
name: baseline_cnn
data: {dataset: cifar10}
model: cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  blocks: 3
  padding: valid
  width_1: 32
  width: 48
  dense_layers: 3
  units: 100
  optimizer: adam
  batch_size: 32
  patience: 5
search: {scheduler: none, max_epochs: 50}
