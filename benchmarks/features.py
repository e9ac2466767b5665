"""Local features, k-means and the χ² kernel beside OpenCV, faiss and scikit-learn."""

from functools import partial

import cv2
import numpy as np
import torch
from timing import best_time, report, run_cases

from visrec_torch import features, read_image
from visrec_torch.data.images import find_images


def grey_array(image):
    return cv2.cvtColor(image.permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY)


def correct_matches(first, second, homography):
    """Those that pass the ratio test at 0.8 and land within 3 pixels."""
    distances, nearest = torch.cdist(first[1], second[1]).topk(2, largest=False)
    expected = cv2.perspectiveTransform(first[0][None, :, :2].numpy().copy(), homography)[0]
    close = np.linalg.norm(expected - second[0][nearest[:, 0], :2].numpy(), axis=1) < 3
    return int((close & (distances[:, 0] < 0.8 * distances[:, 1]).numpy()).sum())


def sift(args):
    paths, module, peer = find_images(args.data / "graf"), features.SIFT().to(args.device), cv2.SIFT_create()
    photos = find_images(args.data / "caltech-12")[1::12]
    for name, files in (("71 small photos", photos), ("graf", paths)):
        images = [read_image(path) for path in files]
        arrays, images = [grey_array(image) for image in images], [image.to(args.device) for image in images]
        seconds, ours = best_time(partial(module, images))
        other, theirs = best_time(lambda arrays=arrays: [peer.detectAndCompute(array, None) for array in arrays])
        counts = sum(len(one["keypoints"]) for one in ours), sum(len(one[0]) for one in theirs)
        report(f"SIFT, {name}", seconds, {"OpenCV": other}, f"keypoints {counts}")
    ours = [(one["keypoints"].cpu(), one["descriptors"].cpu()) for one in ours]
    theirs = [(torch.tensor([point.pt for point in points]), torch.from_numpy(values)) for points, values in theirs]
    homographies = [np.loadtxt(path) for path in sorted((args.data / "graf").glob("H1to*"))]
    for name, found in (("ours", ours), ("OpenCV", theirs)):
        print(
            name, "correct:", [correct_matches(found[0], *view) for view in zip(found[1:], homographies, strict=True)]
        )


def dense(args):
    module, peer = features.DenseSIFT(step=4, size=16).to(args.device), cv2.SIFT_create()
    for name, files in (
        ("small", find_images(args.data / "caltech-12")[::40]),
        ("graf", find_images(args.data / "graf")[:2]),
    ):
        images = [read_image(path) for path in files]
        seconds, ours = best_time(partial(module, [image.to(args.device) for image in images]))
        grids = [[cv2.KeyPoint(x, y, 16 / 6, 0) for x, y, _, _ in one["keypoints"].tolist()] for one in ours]
        pairs = list(zip(map(grey_array, images), grids, strict=True))
        report(
            f"dense SIFT, {name}",
            seconds,
            {"OpenCV": best_time(lambda pairs=pairs: [peer.compute(*pair) for pair in pairs])[0]},
        )


if __name__ == "__main__":
    run_cases(__doc__, sift, dense)
