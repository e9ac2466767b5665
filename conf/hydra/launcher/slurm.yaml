# @package hydra.launcher
# One SLURM job for each point of a sweep. A job that is requeued resumes after its last round.
defaults: [submitit_slurm]

partition: null
timeout_min: 120
cpus_per_task: 4
mem_gb: 16
gpus_per_node: null
array_parallelism: 64
max_num_timeout: 3
