# A CIFAR-10 search sized for a laptop's CPU. With more hardware, raise trials, max_epochs and width.
name: cifar10
# An epoch is a quarter of a pass, so that each trial is judged within seconds.
data: {dataset: cifar10, validation: 0.03, epochs_per_pass: 4}
model: fast_cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  learning_rate: {min: 2e-2, max: 4e-2, log: true}
  muon_scale: {min: 1.5, max: 3, log: true}
  momentum: {min: 0.6, max: 0.8}
  label_smoothing: {min: 0.05, max: 0.2}
  width_1: 16
  width_2: 64
  width_3: 128
  convs_per_block_1: 1
  convs_per_block_2: 3
  batch_size: 384
  warmup: 0
  flip: true
  shift: 1
  test_flip: true
search: {scheduler: asha_promotion, trials: 8, max_epochs: 21, reduction: 21}
