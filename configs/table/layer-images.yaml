description: The fairness layer, projection and penalties on CelebA and FairFace
data:
  celeba: &celeba {data: {name: celeba, target: Smiling, group: [Male, Young]}, rules.layer.eps: 1.0e-3}
  fairface: &fairface {data: {name: fairface, group: [gender, race]}, rules.layer.eps: 1.0e-4}
methods: &methods  # The rows that project share the loss by which they stop, and so two trained models.
  raw:
    method: projection
    rules.layer.mode: none
    loss: &projected {class_path: cfvision.methods.ProjectedValidation, eps: "${rules.layer.eps}", batch_size: 128}
  fairness-layer: {rules.layer.mode: batch, loss: *projected}
  projection: {rules.layer.mode: batch, loss: *projected}
  fairness-layer-frozen: &layer-frozen {method: fairness-layer, loss: *projected}
  projection-frozen: &projection-frozen {method: projection, loss: *projected}
  penalty: {for: {fairface: {terms.penalty.weight: 0.01}}}
  strict-penalty:
baseline: projection
seeds: [0, 1, 2]
settings:
  augment: {crop: 1.0, flip: false}
  head: {hidden: 128, dropout: 0.3}
  rules.layer: {batch_size: 128, stratify: true}
columns: [accuracy, layer.pooled_gap, layer.mean_batch_gap, layer.decision_gap]
figures:
  - {class_path: cfvision.experiments.figures.Tradeoff, x: dp, y: accuracy}
scales:
  small:
    backbones:
      resnet18:
      densenet121:
      swin-t:
      vit-b16: {image_size: 48}
    settings:
      data.subsample: {train: 2500, val: 600, test: 1400}
      backbone.frozen: true
      image_size: 64
      epochs: 30
      early_stop: 2
      batch_size: 128
      optimizer: {lr: 1.0e-3, warmup: 0, clip: null, schedule: plateau, factor: 0.8, patience: 1, min_lr: 1.0e-6}
    notes:
      - Frozen backbones on images of 64 pixels (48 for ViT). The figures are not comparable with the published ones.
      - &batches As in the paper, fairness-layer and projection project each test batch of up to 128, so a prediction
        depends on its batch mates, and the projected validation loss chooses the epoch. Each batch has the split's
        group shares. The paper repeats and drops images to make those exact; here each image counts once.
      - &frozen The -frozen rows are not the paper's. They apply per-group corrections from validation data, so their
        bound (0.001 on CelebA, 0.0001 on FairFace) is on that split's gap in mean log-odds, and not on the test gaps.
  tuned:  # Fine-tuned with each backbone's defaults.
    backbones:
      resnet18: {epochs: 2}
      densenet121:
      swin-t:
      vit-b16: {image_size: 48, data.subsample.train: 3000}
    methods:
      fairness-layer: {rules.layer.mode: batch, loss: *projected}
      projection: {rules.layer.mode: batch, loss: *projected}
      fairness-layer-frozen: *layer-frozen
      projection-frozen: *projection-frozen
    seeds: [0]
    settings:
      data.subsample: {train: 6000, test: 3000}
      image_size: 64
      epochs: 1
    notes:
      - Images of 64 pixels (48 for ViT), at most 6,000 of them for training, and one or two epochs. The figures are not
        comparable with the published ones.
      - fairness-layer and projection project each stratified test batch of up to 128, as in the paper.
      - *frozen
  paper: &paper
    data:
      celeba:
        <<: *celeba
        optimizer: {clip: 8, weight_decay: 1.0e-4}
        epochs: 15
        early_stop: 2
      fairface:
        <<: *fairface
        augment.flip: true
        optimizer: {clip: 2, weight_decay: 0.01}
        epochs: 100
        early_stop: 1
    backbones:
      resnet18: {backbone.model: resnet18.tv_in1k}
      simple-cnn: {backbone: {name: small-cnn, widths: [32, 64, 128, 256, 512]}}
      vit-b16-lora: {batch_size: 64, backbone: {lora_rank: 8, lora_alpha: 16}}
      densenet121: {backbone.model: densenet121.tv_in1k}
      swin-t:
    methods:
      <<: *methods
      penalty:
        grid: {terms.penalty.weight: [0.01, 0.1, 1, 10, 100, 1000, 10000]}
        select: {metric: layer.pooled_gap}
    settings:
      image_size: 224
      batch_size: 128
      optimizer:
        {name: adamw, lr: 1.0e-4, backbone_scale: 0.01, warmup: 0, schedule: plateau, factor: 0.8, patience: 1,
         min_lr: 1.0e-6}
    published: layer-images.csv
    notes:
      - *batches
      - *frozen
      - The penalty's weight is the one with the smallest validation gap among models that are not near-constant. The
        paper takes the smallest weight that meets the bound, and its models are near-constant.
      - &departures Further departures are timm's weights for ViT and Swin, no colour jitter, PyTorch's initialisation of the head,
        and the exact layer, not the online rule, for ViT's training batches of 64.
  full:  # 70 runs, of which 40 train.
    <<: *paper
    seeds: [0]
    methods:
      <<: *methods
      penalty: {terms.penalty.weight: 100}
    notes:
      - *batches
      - *frozen
      - As in the paper, each cell is one run. The penalty's weight of 100 is the authors', except on FairFace with
        resnet18 and simple-cnn. There they took 10,000, which is the row strict-penalty, so 100 is ours.
      - *departures
