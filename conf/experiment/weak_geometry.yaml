# @package _global_
defaults: [/keypoints, _self_]

name: weak_geometry
title: Weak geometry for visual categorisation (Csurka, Willamowski and Dance)

model:
  features:
    words:
      learn: {levels: null}
  methods:
    counts:
      title: Counts of a word
      learner: {_target_: visrec_torch.classifiers.GeometryLearner, k: "${model.k}", kinds: [counts]}
    same_scale:
      title: Pairs at the same scale
      learner: {_target_: visrec_torch.classifiers.GeometryLearner, k: "${model.k}", kinds: [same_scale]}
    same_orientation:
      title: Pairs at the same orientation
      learner: {_target_: visrec_torch.classifiers.GeometryLearner, k: "${model.k}", kinds: [same_orientation]}
    containment:
      title: Keypoints within a word's ball
      learner: {_target_: visrec_torch.classifiers.GeometryLearner, k: "${model.k}", kinds: [containment]}
    relative_position:
      title: Relative position
      learner: {_target_: visrec_torch.classifiers.GeometryLearner, k: "${model.k}", kinds: [thirds, above, left_of]}
    mixed:
      title: All kinds mixed
      learner:
        _target_: visrec_torch.classifiers.GeometryLearner
        k: ${model.k}
        kinds: [counts, same_scale, same_orientation, containment, thirds, above, left_of]
