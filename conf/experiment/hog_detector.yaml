# @package _global_
defaults: [/detection, _self_]

name: hog_detector
title: A HOG detector (Dalal and Triggs 2005)

model:
  _target_: visrec_torch.detection.designs.HOGDesign
  C: 0.01
  positive_weight: 2
  rounds: 3
  cells: 60  # about how many an object covers
  margin: 1
  shapes: 3  # the most templates for a class
  crops: 300
  jitter: []
  refit: true
  step: 1.15  # between scales
