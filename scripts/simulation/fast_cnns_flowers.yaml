# As cnns_cifar10.yaml, with another model and data: TensorFlow's flower photos, in class folders.
name: fast_cnns_flowers
backend: keras_tuner
data: {path: flowers, image_size: 18, validation: 0.33}
model: fast_cnn
objective: val_accuracy
space:
  optimizer: [muon, adam]
  learning_rate: {min: 3e-4, max: 1e-1, log: true}
  width: [8, 16, 32]
  blocks: [1, 2, 3]
  convs_per_block: [1, 2]
  stem_stride: [1, 2]
  dropout: {min: 0.0, max: 0.5}
  shift: [0, 2, 4]
  schedule: [constant, linear, 1cycle]
  flip: true
search: {sampler: random, scheduler: none, trials: 160, max_epochs: 12}
resources: {gpus: 0, workers: 1}
