# @package _global_
defaults: [/faces, _self_]

name: gender_svm
title: Gender classification with SVMs (Moghaddam and Yang 2000)

model:
  C: null  # of the RBF SVM; null is searched
  gamma: null
  folds: 5
  mirror: true
  keep: svm_rbf
  frame: {_target_: visrec_torch.features.Frame, crop: "${oc.select:data.crop,null}", longest: 256}
  features:
    thumbnail:
      extract: {_target_: visrec_torch.features.Thumbnail, height: 21, width: 12, equalised: true, masked: true}
  methods:
    svm_rbf:
      title: SVM, Gaussian RBF kernel
      learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: rbf, C: "${model.C}", gamma: "${model.gamma}"}
    svm_cubic:
      title: SVM, cubic kernel
      learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: cubic, Cs: [0.3, 1, 3, 10], gammas: [1, 4]}
    ensemble_rbf:
      title: Large ensemble of RBF networks
      learner: {_target_: visrec_torch.classifiers.RadialLearner, members: 8, sizes: [200, 400], gammas: [1, 2]}
    classical_rbf:
      title: Classical RBF network
      learner: {_target_: visrec_torch.classifiers.RadialLearner}
    quadratic:
      title: Quadratic classifier
      learner: {_target_: visrec_torch.classifiers.GaussianLearner, kind: quadratic}
    fisher:
      title: Fisher linear discriminant
      learner: {_target_: visrec_torch.classifiers.GaussianLearner, kind: fisher}
    nearest_neighbor:
      title: Nearest neighbour
      learner: {_target_: visrec_torch.classifiers.NeighbourLearner}
    linear:
      title: Linear classifier
      learner: {_target_: visrec_torch.classifiers.GaussianLearner, kind: linear}

report:
  results:
    _target_: visrec_torch.reports.sections.results
    metric: ${metric}
    note: >-
      The data differ: the paper used 1,755 aligned studio portraits from FERET, which are far easier than
      photos taken in the wild. About 20% of its training faces were support vectors.
    paper:
      Paper, error: {svm_rbf: 3.38, svm_cubic: 4.88, ensemble_rbf: 5.54, classical_rbf: 7.79,
        quadratic: 10.63, fisher: 13.03, nearest_neighbor: 27.16, linear: 58.95}
      Paper, female: {svm_rbf: 4.79, svm_cubic: 5.59, ensemble_rbf: 6.55, classical_rbf: 8.75,
        quadratic: 11.88, fisher: 13.78, nearest_neighbor: 28.04, linear: 59.45}
      Paper, male: {svm_rbf: 2.05, svm_cubic: 4.21, ensemble_rbf: 4.59, classical_rbf: 6.89,
        quadratic: 9.44, fisher: 12.31, nearest_neighbor: 26.53, linear: 58.47}
  people:
    _target_: visrec_torch.reports.sections.table
    title: People's error, from the paper
    note: On 254 FERET faces, and not on the data of this run.
    columns: [Observers, High resolution, Thumbnails]
    rows: [[Men, 7.02%, 30.87%], [Women, 5.22%, 30.31%], [All, 6.54%, 30.65%]]
  settings: {_target_: visrec_torch.reports.sections.svm_settings}
  support: {_target_: visrec_torch.reports.faces.support_faces}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
