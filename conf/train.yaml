defaults:
  - job
  - data: sample
  - trainer: default
  - logger: null
  - experiment: ???
  - _self_
  - override hydra/job_logging: none
