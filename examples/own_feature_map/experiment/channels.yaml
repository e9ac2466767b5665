# @package _global_
defaults: [hog_detector, _self_]  # or dpm, for a part model

name: channels
title: A detector on four channels of edges

model:
  features: {_target_: channel_features.Channels, stride: 8}
