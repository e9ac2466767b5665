# @package _global_
name: classify
title: An image classifier
sample: objects
real_command: python train.py experiment=classify data=folder data.root=PATH
metric: balanced_accuracy

model:
  kernel: auto  # RBF where that fits in `megabytes`, else linear. rbf keeps up to 80 kB of each training image
  megabytes: 8
  balanced: true  # each class counts alike, however many images it has
  folds: 5
  cache: true
  half: true
  frame: {_target_: visrec_torch.features.Frame, crop: "${oc.select:data.crop,null}", longest: 192, square: true}
  # A feature's length is its weight in the kernel.
  features:
    fine:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, grids: [[1, 1], [3, 3]]}
        size: [160, 160]
        length: 1.0
        root: true
    coarse:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, grids: [[2, 2]]}
        size: [80, 80]
        length: 0.65
        root: true
    texture:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, step: 8}
        size: [192, 192]
        length: 1.4
        root: true
    outline:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.HOG, cell: 16}
        size: [112, 112]
        length: 0.7
    patterns:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.LBP, grid: [2, 2]}
        size: [128, 128]
        length: 0.9
        root: true
    colours:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.ColourHistogram, levels: 6}
        size: [64, 64]
        length: 0.45
        root: true
  svm:
    _target_: visrec_torch.classifiers.SVMLearner
    kernel: ${model.kernel}
    megabytes: ${model.megabytes}
    balanced: ${model.balanced}
    rule: one_vs_rest
    folds: 3
    Cs: [3, 30]
    gammas: [0.25, 1]
  methods:
    everything: {title: "Shape, texture and colour", learner: "${model.svm}"}
    surface: {title: Texture and colour alone, features: [texture, patterns, colours], learner: "${model.svm}"}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
  settings: {_target_: visrec_torch.reports.sections.svm_settings}
