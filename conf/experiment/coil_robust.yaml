# @package _global_
defaults: [/views, _self_]

name: coil_robust
title: 3D object recognition that survives noise, shifts and occlusion

model:
  keep: svm
  features:
    levels:
      extract: {_target_: visrec_torch.features.LocalLevels, side: 32, cell: 4, sharp: [4, 9, 16], blurred: [5, 10, 16]}
  copies:
    _target_: visrec_torch.features.corruptions.corrupted_copies
    names: [shift_9_direction_0, shift_9_direction_45, shift_9_direction_90, shift_9_direction_135,
      shift_9_direction_180, shift_9_direction_225, shift_9_direction_270, shift_9_direction_315,
      noise_250, noise_250, anyshift_3_noise_250, anyshift_5_noise_200, anyshift_3_clipped_100, clipped_220,
      window_11, anyshift_3_window_12, anyshift_3_columns_2_rows_2]
  methods:
    svm:
      title: RBF SVM on local grey levels
      learner: {_target_: visrec_torch.classifiers.SVMLearner, Cs: [30], gammas: [1.5]}

tables:
  Noise: {noise_100: null, noise_250: null, clipped_100: null, clipped_250: null}
  Shifts: {shift_5: null, shift_10: null, anyshift_5: null, anyshift_10: null, shift_5_noise_150: null}
  Occlusion: {window_6: null, window_10: null, columns_2_rows_2: null}
