# @package _global_
defaults: [/views, _self_]

name: coil_tournament
title: 3D object recognition by tournament (Pontil and Verri 1998)

model:
  C: null  # null is a margin that is as good as hard
  keep: size_32
  linear: {_target_: visrec_torch.classifiers.SVMLearner, kernel: linear, rule: tournament, C: "${model.C}", Cs: [1000], folds: 3}
  features:
    size_8: {extract: {_target_: visrec_torch.features.Thumbnail, height: 8, width: 8}}
    size_16: {extract: {_target_: visrec_torch.features.Thumbnail, height: 16, width: 16}}
    size_32: {extract: {_target_: visrec_torch.features.Thumbnail, height: 32, width: 32}}
    size_64: {extract: {_target_: visrec_torch.features.Thumbnail, height: 64, width: 64}}
    size_128: {extract: {_target_: visrec_torch.features.Thumbnail, height: 128, width: 128}}
  methods:
    size_8: {title: 8 × 8, features: [size_8], learner: "${model.linear}"}
    size_16: {title: 16 × 16, features: [size_16], learner: "${model.linear}"}
    size_32: {title: 32 × 32, features: [size_32], learner: "${model.linear}"}
    size_64: {title: 64 × 64, features: [size_64], learner: "${model.linear}"}
    size_128: {title: 128 × 128, features: [size_128], learner: "${model.linear}"}

# Each condition, with the paper's error in percent for its 32 and 30 objects.
tables:
  "Table 2: noise":
    noise_25: [0.3, 0.0]
    noise_50: [0.8, 0.1]
    noise_75: [1.1, 0.2]
    noise_100: [1.6, 0.2]
    noise_150: [2.7, 0.7]
    noise_200: [6.2, 1.8]
    noise_250: [11.0, 5.8]
  "Table 3: resolution":
    size_8_noise_100: [2.8, 0.5]
    size_16_noise_100: [2.1, 0.3]
    size_32_noise_100: [1.6, 0.2]
    size_64_noise_100: [0.9, 0.1]
    size_128_noise_100: [0.3, 0.0]
  "Table 4: shift":
    shift_3: [0.6, 0.1]
    shift_5: [2.0, 0.8]
    shift_7: [6.7, 4.8]
    shift_10: [18.6, 12.5]
  "Table 5: shift and noise":
    shift_3_noise_25: [0.6, 0.1]
    shift_3_noise_50: [0.8, 0.1]
    shift_3_noise_100: [1.8, 0.2]
    shift_3_noise_150: [3.0, 0.5]
    shift_5_noise_25: [2.1, 0.6]
    shift_5_noise_50: [2.7, 0.8]
    shift_5_noise_100: [4.1, 1.3]
    shift_5_noise_150: [7.3, 2.7]
  "Table 6: windows":
    window_4: [0.7, 0.4]
    window_6: [2.0, 1.2]
    window_8: [5.7, 4.3]
    window_10: [12.7, 10.8]
  "Table 7: columns and rows":
    columns_1_rows_1: [2.1, 1.3]
    columns_1_rows_2: [3.2, 1.9]
    columns_2_rows_1: [4.5, 2.8]
    columns_2_rows_2: [6.1, 3.2]

report:
  tournament: {_target_: visrec_torch.reports.objects.tournament}
