defaults:
  - job
  - data: null  # the data that the model was trained for
  - trainer: default
  - _self_
  - override hydra/job_logging: none

checkpoint: ???
name: evaluate
title: Evaluation of a saved model
sample: null

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
