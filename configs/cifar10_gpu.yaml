# A CIFAR-10 search for one GPU or many. Under gpus: auto, up to four trials share each card.
name: cifar10_gpu
data: {dataset: cifar10}
model: fast_cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  learning_rate: {min: 3e-3, max: 3e-2, log: true}
  muon_scale: {min: 2, max: 10, log: true}
  momentum: {min: 0.5, max: 0.9}
  label_smoothing: {min: 0.0, max: 0.3}
  width: [64, 96, 128]
  growth: [2, 4]
  batch_size: [512, 1024]
  activation: [relu, gelu]
  shift: 2
  flip: true
  test_flip: true
search: {trials: 64, min_epochs: 3, max_epochs: 27}
resources: {gpus: auto}
