# A video file or a folder of frames
_target_: visrec_torch.data.video_dataset.read_video
root: null  # a video file, or a folder of frames
train_frames: null  # [first, last], counted from 1
test_frames: null
labels: null  # a MOT file, for measuring alone
