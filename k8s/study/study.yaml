name: cifar10
data: {dataset: cifar10}
model: fast_cnn
precision: mixed_float16 # any GPU since Volta has it, and the CPU pod that chooses sees none
space:
  learning_rate: {min: 3e-3, max: 3e-2, log: true}
  muon_scale: {min: 2, max: 10, log: true}
  width: [64, 96, 128]
  batch_size: 512
  shift: 2
  flip: true
resources: {gpus: 0.25}
search: {trials: 64, min_epochs: 3, max_epochs: 27}
