"""The three kinds of data set, and which of them a task can take."""

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.depth import PixelRange
from visrec_torch.data.scenes import SceneSet
from visrec_torch.data.video_dataset import VideoDataset
from visrec_torch.errors import InputError

Data = Dataset | SceneSet | VideoDataset


def set_pixel_range(dataset: Data, pixel_range: PixelRange) -> None:
    """Have a set's 16-bit images read as a model's own were."""
    for holder in dataset.train + dataset.test if isinstance(dataset, SceneSet) else [dataset]:
        holder.pixel_range = pixel_range


def as_views(dataset: Data) -> Dataset | VideoDataset:
    if isinstance(dataset, SceneSet):
        raise InputError(f"This model cannot take {dataset.name}, which holds boxes: use experiment=hog_detector.")
    return dataset


def as_labelled(dataset: Data) -> Dataset:
    views = as_views(dataset)
    if isinstance(views, VideoDataset):
        raise InputError("data=video is for experiment=self_training and experiment=robust_pca.")
    return views


def as_scenes(dataset: Data) -> SceneSet:
    return dataset if isinstance(dataset, SceneSet) else SceneSet.from_crops(as_labelled(dataset)).select(None)


def as_video(dataset: Data) -> VideoDataset:
    if not isinstance(dataset, VideoDataset):
        raise InputError("Self-training needs data=video, with a video file or a folder of frames as data.root.")
    return dataset
