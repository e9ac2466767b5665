# @package _global_
name: self_training
title: A detector from unlabelled video (Roth et al. 2005)
task: self_training
sample: footage
real_command: python train.py experiment=self_training data=video data.root=PATH
metric: ap
learner: hog  # or haar

model:
  _target_: visrec_torch.detection.self_training.config.SelfTrainingConfig
  name: object
  frames: 60  # that a round looks at
  detector: ${learners.${learner}}

learners:
  hog:
    _target_: visrec_torch.detection.rigid.config.HOGConfig
    C: 0.01
    positive_weight: 2
    rounds: 2
    cells: 60
    margin: 1
    texture: true
    shapes: 1
    step: 1.2
    megabytes: 256
  haar:
    _target_: visrec_torch.detection.rigid.config.BoostConfig
    rounds: 2
    cells: 60
    margin: 1
    shapes: 1
    step: 1.2
    megabytes: 64

report:
  results: {_target_: visrec_torch.reports.self_training.results}
  curves: {_target_: visrec_torch.reports.self_training.curves}
  models: {_target_: visrec_torch.reports.self_training.models}
  rounds: {_target_: visrec_torch.reports.self_training.rounds}
