# @package _global_
name: profiles
title: Edge profiles with a Cauchy kernel
sample: objects
real_command: visrec --plugin own_parts.py train --config-dir . experiment=profiles data=folder data.root=PATH

model:
  frame: {_target_: visrec_torch.features.Frame}
  features:
    profiles:
      extract: {_target_: own_parts.Profiles, size: 32}
  methods:
    svm:
      learner:
        _target_: visrec_torch.classifiers.SVMLearner
        kernel: {_target_: own_parts.Cauchy, width: 0.2}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
