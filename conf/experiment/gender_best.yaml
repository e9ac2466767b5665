# @package _global_
defaults: [/faces, _self_]

name: gender_best
title: Gender classification from second moments of dense SIFT

model:
  kernel: linear
  folds: 5
  mirror: true
  cache: true
  frame: {_target_: visrec_torch.features.Frame, crop: "${oc.select:data.crop,null}", margin: 0.5, longest: 256}
  features:
    head:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, step: 4, size: 16, grids: [[3, 3]]}
        size: [176, 128]
        length: 0.8
    face:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, step: 3, size: 12, grids: [[4, 3]]}
        crop: [0.15, 0.16, 0.85, 0.8]
        size: [128, 96]
        length: 1.0
    features:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.SIFTMoments, step: 3, size: 12, grids: [[4, 3]]}
        crop: [0.25, 0.25, 0.75, 0.75]
        size: [128, 96]
        length: 0.9
    patterns:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.LBP, radius: 2, grid: [7, 5]}
        crop: [0.2, 0.2, 0.8, 0.78]
        size: [112, 80]
        length: 0.6
        root: true
    colours:
      extract:
        _target_: visrec_torch.features.combine.scaled
        feature: {_target_: visrec_torch.features.ColourHistogram, levels: 5, grid: [4, 3]}
        crop: [0.15, 0.16, 0.85, 0.8]
        size: [64, 48]
        length: 0.25
        root: true
  methods:
    svm:
      title: SVM on SIFT moments, patterns and colours
      learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: "${model.kernel}", Cs: [0.5, 1.5, 5, 15], gammas: [0.5]}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  settings: {_target_: visrec_torch.reports.sections.svm_settings}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
