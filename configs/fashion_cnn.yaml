# fast_cnn on Fashion-MNIST, sized for a laptop's CPU.
name: fashion_cnn
data: {dataset: fashion_mnist, validation: 0.05, epochs_per_pass: 2}
model: fast_cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  learning_rate: {min: 2e-2, max: 4e-2, log: true}
  muon_scale: {min: 1.5, max: 3, log: true}
  label_smoothing: {min: 0.05, max: 0.2}
  batch_size: 256
  warmup: 0
  flip: true
  test_flip: true
search: {scheduler: asha_promotion, trials: 6, max_epochs: 12, reduction: 12}
