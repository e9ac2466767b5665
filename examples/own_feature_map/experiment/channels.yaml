# @package _global_
defaults: [hog_detector, _self_]  # or dpm, for a part model

name: channels
title: A detector on four channels of edges
real_command: visrec --plugin channel_features.py train --config-dir . experiment=channels data=voc data.root=PATH

model:
  features: {_target_: channel_features.Channels, stride: 8}
