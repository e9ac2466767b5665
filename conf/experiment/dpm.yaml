# @package _global_
defaults: [/detection, _self_]

name: dpm
title: Deformable part models (Felzenszwalb et al. 2010)
task: parts

model:
  _target_: visrec_torch.detection.dpm.config.DPMConfig
  C: 0.002
  positive_weight: 6
  components: 3  # the most aspect ratios for a class, each with its mirror image
  parts: 8
  root_rounds: 2
  part_rounds: 3
  images: 800  # the most that an early round searches
  megabytes: 2048  # for the examples, with the solver's copies
  cache: true
  levels: 5  # in an octave
  viewpoints: false

report:
  templates: {_target_: visrec_torch.reports.dpm.filters}
  components: {_target_: visrec_torch.reports.dpm.detections}
