# @package _global_
name: svm
title: An SVM on vectors
sample: vectors
real_command: python train.py experiment=svm data=libsvm data.root=FILE

model:
  kernel: rbf  # linear, quadratic, cubic, rbf or laplacian
  C: null  # null is searched
  gamma: null
  rule: vote  # tournament or one_vs_rest
  balanced: false
  folds: 5
  features:
    scaled:
      extract: {_target_: visrec_torch.features.Vectors}
      learn: {_target_: visrec_torch.features.RangeLearner}  # null leaves the columns as they are
  methods:
    svm:
      title: SVM, ${model.kernel} kernel
      learner:
        _target_: visrec_torch.classifiers.SVMLearner
        kernel: ${model.kernel}
        C: ${model.C}
        gamma: ${model.gamma}
        gammas: [0.1, 0.3, 1, 3]
        rule: ${model.rule}
        balanced: ${model.balanced}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}"}
  settings: {_target_: visrec_torch.reports.sections.svm_settings}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
