# Candidates for a benchmark like LFW-CF: 632 first images of test identities, balanced over group × target.
base: sex
split: test
ids: "*_0001"
per_cell: 158
placebo: keep the image exactly as it is  # Each candidate also gets this edit, which asks for no change.
