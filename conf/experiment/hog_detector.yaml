# @package _global_
defaults: [/detection, _self_]

name: hog_detector
title: A HOG detector (Dalal and Triggs 2005)

model:
  _target_: visrec_torch.detection.rigid.config.HOGConfig
  C: 0.01
  positive_weight: 2
  rounds: 3
  texture: true  # false is plain HOG, which is quicker and less accurate
  cells: 60  # about how many an object covers
  margin: 1
  shapes: 3  # the most templates for a class
  refit: true
  step: 1.26  # between scales
