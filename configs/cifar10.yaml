# A CIFAR-10 search sized for a laptop's CPU. With more hardware, raise trials, max_epochs and width.
name: cifar10
data: {dataset: cifar10, validation: 0.1}
model: fast_cnn
space:
  learning_rate: {min: 5e-3, max: 1.5e-2, log: true}
  muon_scale: {min: 4, max: 8, log: true}
  label_smoothing: {min: 0.0, max: 0.2}
  batch_size: [128, 256]
  growth: [3, 4]
  width: 24
  flip: true
search:
  sampler: bayesian
  scheduler: asha
  trials: 8
  max_epochs: 7
  reduction: 3
