# @package _global_
# What the sliding-window detectors share.
task: detection
sample: scenes
real_command: python train.py experiment=${name} data=voc data.root=PATH
metric: ap

model:
  megabytes: 512  # for the features of hard negatives
  min_height: null  # of the objects to look for, in pixels; null follows the training boxes
  max_height: null

report:
  results: {_target_: visrec_torch.reports.detections.results}
  templates: {_target_: visrec_torch.reports.rigid.templates}
  curves: {_target_: visrec_torch.reports.detections.curves}
  components: {_target_: visrec_torch.reports.rigid.component_boxes}
  failures: {_target_: visrec_torch.reports.detections.failures}
