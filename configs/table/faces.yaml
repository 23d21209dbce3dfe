description: Plain fine-tuning of pretrained backbones on CelebA, FairFace and LFW
backbones: [resnet18]
methods: [erm]
columns: [accuracy, balanced_accuracy, deo]
figures: []
scales:
  small:
    data:
      celeba: {data.target: Smiling}
      fairface:
      lfw: {image_size: 96}  # Its faces fill half the frame.
    settings:
      data.subsample: {train: 3000, val: 300, test: 2000}
      image_size: 64
      epochs: 2
      batch_size: 32
      optimizer.lr: 4.0e-3
  paper:
    data: {celeba: {data.target: Smiling}, fairface: {}, lfw: {}}
    backbones: [resnet18, resnet50, densenet121, swin-t, vit-b16, vit-b16-lora]
    seeds: [0, 1, 2]
