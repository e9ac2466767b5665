# @package _global_
defaults: [/detection, _self_]

name: haar_components
title: Detection by components (Mohan, Papageorgiou and Poggio 2001)
real_command: python train.py experiment=haar_components data=inria data.root=PATH

model:
  _target_: visrec_torch.detection.rigid.config.ComponentsConfig
  C: 1
  rounds: 2
  rank: 62
  learn_geometry: false
  false_rate: 1.0e-3
  occlusion: true
  step: 1.2
  min_height: 64  # the paper's scales of 1.5 and 0.2, for a person of 96 pixels
  max_height: 480
