# @package _global_
name: detect_pretrained
title: A detector on a frozen network
task: pretrained
sample: scenes
real_command: python train.py experiment=detect_pretrained data=yolo data.root=PATH
metric: ap

model:
  _target_: visrec_torch.detection.pretrained.config.PretrainedConfig
  backbone: accurate  # or fast, or timm's name for a network
  cells: null  # in each image. This and the next two follow the training data
  steps: null
  width: null
  channels: 512  # principal components of the feature map
  megabytes: 1024  # for the maps that stay in memory

report:
  results: {_target_: visrec_torch.reports.detections.results}
  curves: {_target_: visrec_torch.reports.detections.curves}
  failures: {_target_: visrec_torch.reports.detections.failures}
