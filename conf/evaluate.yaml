defaults:
  - job
  - data: null  # the data that the model was trained for
  - trainer: default
  - _self_
  - override hydra/job_logging: none

checkpoint: ???
load: {min_height: null, max_height: null, exact: false, viewpoints: null, longest: null}  # as for visrec_torch.load
name: evaluate
title: Evaluation of a saved model
sample: null

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
detection_report:
  results: {_target_: visrec_torch.reports.detections.results}
  viewpoints: {_target_: visrec_torch.reports.dpm.viewpoints}
  templates: {_target_: visrec_torch.reports.rigid.templates}
  curves: {_target_: visrec_torch.reports.detections.curves}
  components: {_target_: visrec_torch.reports.rigid.component_boxes}
  filters: {_target_: visrec_torch.reports.dpm.filters}
  parts: {_target_: visrec_torch.reports.dpm.detections}
  failures: {_target_: visrec_torch.reports.detections.failures}
footage_report:
  results: {_target_: visrec_torch.reports.self_training.results}
subspace_report:
  results: {_target_: visrec_torch.reports.pca.results}
  pictures: {_target_: visrec_torch.reports.pca.pictures}
