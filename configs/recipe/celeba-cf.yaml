# Candidates for a benchmark like CelebA-CF: 720 test images, balanced over group × target.
base: sex
split: test
per_cell: 180
placebo: keep the image exactly as it is  # Each candidate also gets this edit, which asks for no change.
