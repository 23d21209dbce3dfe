# Every part is written out, so the names of the method, backbone and data here are only labels.
# To try another with these settings, pass this file as --config, with --method, --backbone or --data.
format: 2
method: align+thresholds
data:
  class_path: cfvision.data.Portraits
  name: portraits
  target: smiling
  group: sex
  positive: null
  classes: null
  missing: null
  subsample: null
  seed: 0
  skip_missing: false
  inject: null
  decision_maker: null
  samples: 100
  skew: 0.8
  alpha: 0.9
  visibility: 1.8
root: null
pairs: []
screened: false
backbone:
  name: small-cnn
  class_path: cfvision.models.SmallCNN
  widths:
  - 4
  - 8
  frozen: false
image_size: 16
augment:
  crop: 1.0
  flip: false
  evaluation: crop
epochs: 2
batch_size: 20
early_stop: null
optimizer:
  name: adamw
  lr: 0.05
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
  class_path: cfvision.methods.GroupPrior
aug: true
terms:
  align:
    class_path: cfvision.methods.AlignedPairing
    weight: 12.0
    ramp: 2
constraints: {}
solver:
  class_path: cfvision.methods.Descent
  monitor: false
rules:
  thresholds:
    class_path: cfvision.methods.Thresholds
    constraint: parity
    eps: 0.05
    confidence: 0.95
    dither: true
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
