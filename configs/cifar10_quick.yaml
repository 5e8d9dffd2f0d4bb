# One quick training on CIFAR-10, with values that were tuned for it beforehand. Nothing is searched.
name: cifar10_quick
data: {dataset: cifar10, validation: 0.03}
model: fast_cnn
space:
  learning_rate: 0.03
  muon_scale: 2
  momentum: 0.7
  label_smoothing: 0.1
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
search: {scheduler: none, max_epochs: 5}
