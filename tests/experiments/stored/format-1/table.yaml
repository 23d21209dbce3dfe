description: ERM and CKD on a few drawn portraits
data: [portraits]
methods:
  erm:
  ckd: {grid: {terms.cp.weight: [0.1, 1]}, terms.ckd.weight: 0.1}
settings: {data.samples: 200, image_size: 16, backbone.widths: [8], batch_size: 10, epochs: 20, optimizer.lr: 0.02}
select: {metric: cd}
published: invented.csv
