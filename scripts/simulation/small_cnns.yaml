# Many small CNNs, none stopped early, for `python -m scripts.benchmark record`.
name: small_cnns
backend: keras_tuner
data: {dataset: cifar10, limit: 1800, validation: 0.33}
model: cnn
objective: val_loss
space:
  learning_rate: {min: 1e-5, max: 1e-1, log: true}
  optimizer: [adam, rmsprop, sgd]
  weight_decay: {min: 1e-4, max: 1.0, log: true}
  dropout: {min: 0.0, max: 0.7}
  width: [8, 16, 32]
  units: [16, 64, 256]
  activation: [relu, elu, tanh]
  schedule: [constant, cosine]
  flip: [false, true]
  padding: valid
  batch_size: 64
search: {sampler: random, scheduler: none, trials: 400, max_epochs: 16}
resources: {gpus: 0}
