defaults:
  - job
  - data: sample
  - trainer: default
  - experiment: ???
  - _self_
  - override hydra/job_logging: none
