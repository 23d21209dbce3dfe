description: Draw every group × target cell equally often ("SS")
sampler:
  class_path: cfvision.data.Balanced
