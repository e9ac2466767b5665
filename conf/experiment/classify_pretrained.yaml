# @package _global_
name: classify_pretrained
title: An SVM on a frozen network
sample: objects
real_command: python train.py experiment=classify_pretrained data=folder data.root=PATH
metric: balanced_accuracy

model:
  backbone: vit_small_patch14_dinov2.lvd142m  # any of timm's
  size: 224
  kernel: linear
  balanced: true  # each class counts alike, however many images it has
  folds: 5
  cache: true
  frame: {_target_: visrec_torch.features.Frame, crop: "${oc.select:data.crop,null}", longest: "${model.size}", square: true}
  features:
    network:
      extract: {_target_: visrec_torch.features.pretrained_backbone, name: "${model.backbone}", size: "${model.size}"}
  methods:
    svm:
      title: SVM
      learner:
        _target_: visrec_torch.classifiers.SVMLearner
        kernel: ${model.kernel}
        balanced: ${model.balanced}
        rule: one_vs_rest
        folds: 3

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
