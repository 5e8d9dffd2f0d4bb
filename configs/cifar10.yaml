# A CIFAR-10 search sized for a laptop's CPU. With more hardware, raise trials, max_epochs and width.
name: cifar10
data: {dataset: cifar10, validation: 0.1}
model: fast_cnn
space:
  learning_rate: {min: 1e-2, max: 3e-2, log: true}
  muon_scale: {min: 2, max: 5, log: true}
  momentum: {min: 0.6, max: 0.85}
  label_smoothing: {min: 0.05, max: 0.25}
  batch_size: 256
  width: 16
  growth: 4
  flip: true
  test_flip: true
search:
  sampler: bayesian
  scheduler: asha_promotion
  trials: 8
  max_epochs: 4
  reduction: 5
