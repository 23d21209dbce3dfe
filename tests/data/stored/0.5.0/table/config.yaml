# Every part is written out, so the names of the method, backbone and data here are only labels.
# To try another with these settings, pass this file as --config, with --method, --backbone or --data.
format: 2
method: erm
data:
  class_path: cfvision.data.Csv
  name: csv
  target: hired
  group: race=White
  positive: null
  classes: null
  missing: null
  subsample: null
  seed: 0
  skip_missing: false
  inject: null
  decision_maker: null
  split: null
  identity: null
  inputs: null
  include: null
  exclude: null
  categorical: null
  group_input: false
  regression: null
  scaling: standard
  test_share: 0.2
  val_share: 0.125
  resplit: false
  decimal: point
  columns: null
root: /tmp/sample/0.5.0/rows.csv
pairs: []
screened: false
backbone:
  name: mlp
  class_path: cfvision.models.MLP
  widths:
  - 4
  activation: relu
  layer_norm: false
  dropout: 0.0
  frozen: false
image_size: 224
augment:
  crop: 1.0
  flip: false
  evaluation: crop
epochs: 1
batch_size: 64
early_stop: null
optimizer:
  name: adamw
  lr: 0.003
  backbone_scale: 1.0
  weight_decay: 0.0001
  momentum: 0.0
  clip: null
  schedule: cosine
  factor: 0.1
  patience: 10
  warmup: 0.0
precision: auto
seed: 0
sampler:
  class_path: cfvision.data.Shuffled
head:
  class_path: cfvision.models.Linear
  hidden: 0
  dropout: 0.0
loss:
  class_path: cfvision.methods.MeanLoss
aug: false
terms: {}
constraints: {}
solver:
  class_path: cfvision.methods.Descent
  monitor: false
rules: {}
teacher: null
callbacks: []
loggers: []
machine:
  accelerator: auto
  devices: 1
  nodes: 1
  workers: null
  compile: false
  deterministic: false
