# The keras-tuner tutorial's search: two wide convolutions and two dense layers, each trial twice.
name: wide_search
data: {dataset: cifar10}
model: cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  width_1: {min: 64, max: 192, step: 32}
  width_2: {min: 64, max: 192, step: 32}
  units_1: {min: 128, max: 512, step: 32}
  units_2: {min: 128, max: 512, step: 32}
  learning_rate: [1e-3, 1e-4]
  blocks: 1
  convs_per_block: 2
  inner_activation: false
  padding: valid
  dense_layers: 2
search: {sampler: random, scheduler: none, trials: 5, repeats: 2, max_epochs: 5}
