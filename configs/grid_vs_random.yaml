# Nine trials on a grid try three learning rates. Nine random ones try nine, which matters when the
# other parameter hardly does (Bergstra and Bengio, 2012). Run both, and compare their reports:
#   tunefleet run grid_vs_random.yaml
#   tunefleet run grid_vs_random.yaml --set name=random --set search.sampler=random \
#     --set space.learning_rate.points=null --set space.weight_decay.points=null
name: grid
data: {dataset: digits, validation: 0.3}
model: mlp
objective: val_loss
space:
  learning_rate: {min: 1e-5, max: 1e-1, log: true, points: 3}
  weight_decay: {min: 1e-6, max: 1e-3, log: true, points: 3}
search: {sampler: grid, scheduler: none, trials: 9, max_epochs: 5}
resources: {gpus: 0}
