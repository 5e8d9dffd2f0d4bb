# A CIFAR-10 search for CPUs. On a few cores, set search.time_limit. With a GPU, see cifar10_gpu.
name: cifar10
data:
  dataset: cifar10
  validation: 0.05    # 2,500 of the training images. The test split is kept for the winner
  epochs_per_pass: 4  # an epoch is a quarter of a pass, so that a bad trial is stopped sooner
model: fast_cnn
objective: auto  # val_accuracy, or val_balanced_accuracy if the classes are imbalanced
space:
  learning_rate: {min: 1e-3, max: 1e-1, log: true}  # the peak; it then falls linearly to 0
  muon_scale: 2  # the convolutions' rate, as a multiple of learning_rate
  batch_size: 256

  # The architecture. The first block sees the most pixels, so its filters cost the most.
  width_1: [16, 24]  # filters in each of the three blocks
  width_2: [48, 64, 96]
  width_3: [96, 128, 192]
  convs_per_block_1: 1
  convs_per_block_2: [2, 3]

  # Regularisation.
  weight_decay: {min: 1e-4, max: 1e-1, log: true}
  label_smoothing: {min: 0.0, max: 0.3}
  shift: [1, 2, 4]  # each training image moves by up to this many pixels
  flip: true
  test_flip: true  # predictions average an image and its mirror image, in the export too
search:
  trials: 32
  max_epochs: 32  # 8 passes, for the trials that are not stopped
