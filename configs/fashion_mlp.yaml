# Dense networks on Fashion-MNIST. Afterwards, try `confirm --top 3` and `export --more-epochs 10`.
name: fashion_mlp
data: {dataset: fashion_mnist}
model: mlp
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  dense_layers: {min: 0, max: 8}
  units: {min: 16, max: 256}
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
  optimizer: [sgd, adam]
  nesterov: true
  normalization: standard
  initializer: he_normal
  schedule: linear
search: {sampler: random, scheduler: none, trials: 5, max_epochs: 10}
