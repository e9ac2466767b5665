# @package _global_
name: robust_pca
title: Robust PCA (Skočaj, Bischof and Leonardis 2002)
task: subspace
sample: turntable
real_command: python train.py experiment=robust_pca data=coil100 data.root=PATH
metric: error

model:
  _target_: visrec_torch.subspace.config.PCAConfig
  rank: null  # 8, or 3 for a video
  size: 64
  occlusion: 0.2  # the share of each image to cover; 0 for images that are corrupted already
  lighting: 0.2  # for a video: the most that a random ramp changes the light

report:
  results: {_target_: visrec_torch.reports.pca.results}
  pictures: {_target_: visrec_torch.reports.pca.pictures}
