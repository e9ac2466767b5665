seed: 0
output_dir: null
overwrite: false
task: classification
metric: accuracy
data: {_target_: visrec_torch.data.samples.make_sample, root: null, classes: null,
  kind: vectors, seed: 0, draw: 0}
trainer: {accelerator: auto, devices: 1, logger: null}
name: svm
title: An SVM on vectors
sample: vectors
real_command: python train.py experiment=svm data=libsvm data.root=FILE
model:
  kernel: rbf
  C: null
  gamma: null
  rule: vote
  balanced: false
  folds: 5
  features:
    scaled:
      extract: {_target_: visrec_torch.features.Vectors}
      learn: {_target_: visrec_torch.features.RangeLearner}
  methods:
    svm:
      title: SVM, rbf kernel
      learner:
        _target_: visrec_torch.classifiers.SVMLearner
        kernel: rbf
        C: null
        gamma: null
        gammas: [0.1, 0.3, 1, 3]
        rule: vote
        balanced: false
report:
  results: {_target_: visrec_torch.reports.sections.results, metric: accuracy}
  settings: {_target_: visrec_torch.reports.sections.svm_settings}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
