description: SLURM job arrays, one GPU for each run
launcher: slurm
cores: 8            # for each GPU
minutes: 1440       # a job that reaches this limit is requeued, and resumes
jobs: 64            # running at once, in each array
edit_shards: 32
# jobs_per_gpu: 3   # runs that share a job and its GPU; small models leave one idle
options:            # any option of sbatch
  mem: 120G         # holds CelebA and its pairs at 224 px; small tables need far less
  # partition: gpu
  # account: my-project
  # gres: gpu:a100  # the type of GPU; each job asks for as many as it uses
setup:              # shell lines that run before each job
  - export HF_HUB_OFFLINE=1   # the weights are fetched on submission
  # - module load cuda
edit_options: {mem: 32G}
report_options:     # the last job, which asks for no GPU
  mem: 16G
  # partition: cpu
