# Your own photos, on a pretrained network. Set data.path, and run it. It needs the pretrained extra.
name: photos
data:
  path: photos     # a folder for each class, or a table of file names and labels
  image_size: 168  # a multiple of DINOv2's patches of 14. For fine detail, 224 takes twice as long
  resize: crop
  validation: 0.15
  test: 0.15       # held out for the winner, unless the data has a test folder
model: pretrained
objective: val_balanced_accuracy  # each class counts the same, however few photos it has
space:
  # Its features suit most photos as they are, so they are computed once and trials take seconds.
  backbone: hf://facebook/dinov2-small
  learning_rate: {min: 3e-4, max: 1e-2, log: true}
  schedule: cosine
  weight_decay: {min: 1e-3, max: 1, log: true}
  label_smoothing: {min: 0.0, max: 0.2}
  dropout: [0.0, 0.3]
  dense_layers: [0, 1]
  units: 256
  class_weight: balanced
search:
  trials: 24
  max_epochs: 16
