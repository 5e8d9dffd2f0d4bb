# Many CNNs of unequal cost, none stopped early, for `python -m scripts.benchmark record`.
name: cnns_cifar10
backend: keras_tuner
data: {dataset: cifar10, image_size: 16, limit: 3600, validation: 0.33}
model: cnn
objective: val_accuracy
space:
  learning_rate: {min: 1e-4, max: 3e-2, log: true}
  width: [8, 16, 32, 48]
  blocks: [1, 2, 3]
  convs_per_block: [1, 2]
  batch_norm: [false, true]
  dropout: {min: 0.0, max: 0.6}
  weight_decay: {min: 1e-3, max: 1.0, log: true}
  schedule: [constant, cosine]
  flip: [false, true]
  batch_size: 64
search: {sampler: random, scheduler: none, trials: 160, max_epochs: 12}
resources: {gpus: 0, workers: 1}
