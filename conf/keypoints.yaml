# @package _global_
# What the experiments on visual words share.
sample: objects
real_command: python train.py experiment=${name} data=folder data.root=PATH

model:
  k: 1000
  detector: dog  # or harris_affine
  upright: true  # false turns each patch to its strongest gradient, as the paper does
  vocabulary: null  # a saved model, whose words are then used
  folds: 10
  cache: true
  frame: {_target_: visrec_torch.features.Frame, longest: 320}
  features:
    words:
      extract:
        _target_: visrec_torch.features.SIFT
        detector: ${model.detector}
        upright: ${model.upright}
        contrast: 0.003
        root: true
        limit: 1000
      learn:
        _target_: visrec_torch.features.VocabularyLearner
        k: ${model.k}
        given: {_target_: visrec_torch.storage.model_file.load_vocabulary, path: "${model.vocabulary}"}

report:
  results: {_target_: visrec_torch.reports.sections.results, metric: "${metric}", ranks: true}
  confusions: {_target_: visrec_torch.reports.sections.confusions}
  background: {_target_: visrec_torch.reports.words.against_background, background: null}
  words: {_target_: visrec_torch.reports.words.visual_words}
  mistakes: {_target_: visrec_torch.reports.sections.mistakes}
