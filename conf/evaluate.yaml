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
detection_report:
  results: {_target_: visrec_torch.reports.detections.results}
  templates: {_target_: visrec_torch.reports.detections.templates}
  curves: {_target_: visrec_torch.reports.detections.curves}
  components: {_target_: visrec_torch.reports.detections.component_boxes}
  failures: {_target_: visrec_torch.reports.detections.failures}
