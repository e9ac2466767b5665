# @package _global_
defaults: [/keypoints, _self_]

name: bag_of_keypoints
title: Bags of keypoints (Csurka et al. 2004)

model:
  levels: 0  # of a spatial pyramid
  features:
    words:
      learn: {levels: "${model.levels}"}
  roots: {_target_: visrec_torch.features.Normalise, root: true}
  methods:
    naive_bayes:
      title: Naive Bayes
      learner: {_target_: visrec_torch.classifiers.NaiveBayesLearner}
    svm_linear:
      title: SVM, linear
      learner:
        _target_: visrec_torch.classifiers.TransformedLearner
        prepare: ${model.roots}
        learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: linear, rule: one_vs_rest, Cs: [0.3, 1, 3, 10]}
    svm_quadratic:
      title: SVM, quadratic
      learner:
        _target_: visrec_torch.classifiers.TransformedLearner
        prepare: ${model.roots}
        learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: quadratic, rule: one_vs_rest, Cs: [1, 3, 10], gammas: [1]}
    svm_cubic:
      title: SVM, cubic
      learner:
        _target_: visrec_torch.classifiers.TransformedLearner
        prepare: ${model.roots}
        learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: cubic, rule: one_vs_rest, Cs: [1, 3, 10], gammas: [1]}
    boosting:
      title: Boosting
      learner: {_target_: visrec_torch.classifiers.BoostLearner}

report:
  results:
    note: The paper's figures are for its own seven classes.
    paper: {Paper: {naive_bayes: 72, svm_linear: 82}}
  confusions: {methods: [naive_bayes, svm_linear]}
