# @package _global_
name: set_kernels
title: Kernels for local features (Eichhorn and Chapelle 2004)
sample: objects
real_command: python train.py experiment=set_kernels data=eth80

model:
  folds: 4  # ETH-80 leaves each object out instead
  feature_folds: 2  # scales and landmarks come from the half of the objects that the test object is not in
  cache: true
  frame: {_target_: visrec_torch.features.Frame, longest: 256}
  sift: {_target_: visrec_torch.features.SIFT, contrast: 0.002, root: true, upright: true, upsample: false, limit: 200}
  jet:
    _target_: visrec_torch.features.LocalFeatures
    detector: {_target_: visrec_torch.features.DifferenceOfGaussians, contrast: 0.0005, edge: 30}
    descriptor: {_target_: visrec_torch.features.Jet, width: 1.5}
    upright: true
    limit: 600
  wallraven: {_target_: visrec_torch.classifiers.SVMLearner, kernel: {_target_: visrec_torch.kernels.Wallraven}, rule: one_vs_rest, Cs: [1, 10, 100], gammas: [0.5, 2]}
  kondor: {_target_: visrec_torch.classifiers.SVMLearner, kernel: {_target_: visrec_torch.kernels.Kondor}, rule: one_vs_rest, Cs: [10, 100], gammas: [0.3, 1]}
  features:
    sift_sets:
      extract: ${model.sift}
      learn: {_target_: visrec_torch.features.SetLearner, size: 200, sharpness: 3}
    jet_sets:
      extract: ${model.jet}
      learn: {_target_: visrec_torch.features.SetLearner, size: 300, sharpness: 0.7, whiten: true}
    sift_gaussians:
      extract: ${model.sift}
      learn: {_target_: visrec_torch.features.SetLearner, size: 200, sharpness: 2, rank: 10}
    jet_gaussians:
      extract: ${model.jet}
      learn: {_target_: visrec_torch.features.SetLearner, size: 600, sharpness: 3, rank: 5, eta: 0.02, whiten: true}
    colours: {extract: {_target_: visrec_torch.features.ColourHistogram, levels: 16}}
    pixels: {extract: {_target_: visrec_torch.features.Thumbnail, height: 32, width: 32}}
  methods:
    wallraven_sift: {title: "Wallraven, SIFT", features: [sift_sets], learner: "${model.wallraven}"}
    kondor_sift: {title: "Kondor, SIFT", features: [sift_gaussians], learner: "${model.kondor}"}
    wallraven_jet: {title: "Wallraven, jets", features: [jet_sets], learner: "${model.wallraven}"}
    kondor_jet: {title: "Kondor, jets", features: [jet_gaussians], learner: "${model.kondor}"}
    chi2_knn:
      title: χ² neighbour, colours
      features: [colours]
      learner: {_target_: visrec_torch.classifiers.NeighbourLearner, kernel: {_target_: visrec_torch.kernels.ChiSquared}}
    chi2_svm:
      title: χ² SVM, colours
      features: [colours]
      learner: {_target_: visrec_torch.classifiers.SVMLearner, kernel: chi2, rule: one_vs_rest, Cs: [10, 100], gammas: [0.5, 2]}
    rbf_pixels:
      title: RBF SVM, pixels
      features: [pixels]
      learner: {_target_: visrec_torch.classifiers.SVMLearner, rule: one_vs_rest, Cs: [10, 100], gammas: [0.5, 2]}

report:
  results:
    _target_: visrec_torch.reports.sections.results
    metric: ${metric}
    paper:
      Paper, on ETH-80: {wallraven_sift: 74, kondor_sift: 71, wallraven_jet: 63, kondor_jet: 75, chi2_knn: 68, chi2_svm: 77, rbf_pixels: 84}
  classes:
    _target_: visrec_torch.reports.sections.by_class
    paper:
      wallraven_sift: {apple: 84, pear: 90, tomato: 90, cow: 64, dog: 58, horse: 32, cup: 80, car: 90}
      kondor_sift: {apple: 86, pear: 86, tomato: 88, cow: 52, dog: 52, horse: 26, cup: 82, car: 94}
      wallraven_jet: {apple: 56, pear: 70, tomato: 70, cow: 60, dog: 54, horse: 48, cup: 62, car: 82}
      kondor_jet: {apple: 72, pear: 90, tomato: 92, cow: 64, dog: 56, horse: 46, cup: 82, car: 98}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
