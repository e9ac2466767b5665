# @package _global_
defaults: [dpm, _self_]

name: dpm_viewpoint
title: Part models with simulated viewpoints (Khalil and Habib; Morel and Yu 2009)

model:
  viewpoints: true

report:
  viewpoints: {_target_: visrec_torch.reports.dpm.viewpoints}
