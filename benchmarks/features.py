"""Local features, k-means and the χ² kernel beside OpenCV, faiss and scikit-learn."""

from functools import partial

import cv2
import numpy as np
import torch
from sklearn.metrics.pairwise import chi2_kernel
from timing import best_time, report, run_cases

from visrec_torch import features, kernels, read_image
from visrec_torch.files import find_images
from visrec_torch.solvers.kmeans import kmeans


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


def clustering(args):
    """Ours gets the fewest iterations that reach the objective of faiss's default 25."""
    import faiss

    images = [read_image(path) for path in find_images(args.data / "caltech-12")[1::6]]
    points = torch.cat([one["descriptors"] for one in features.DenseSIFT(8, 16, root=True)(images)])[:100_000]
    for count in (1000, 100):
        rows = points[:: len(points) // (100 * count)]
        peer = faiss.Kmeans(128, count)
        theirs, _ = best_time(partial(peer.train, rows.contiguous().numpy()))
        goal = float(torch.cdist(rows, torch.from_numpy(peer.centroids)).amin(1).square().sum())
        for iterations in range(8, 60, 2):
            job = partial(kmeans, rows.to(args.device), count, iterations=iterations)
            ours, centres = best_time(lambda job=job: job(generator=torch.Generator().manual_seed(0)), repeats=2)
            if (ratio := float(torch.cdist(rows, centres.cpu()).amin(1).square().sum()) / goal) <= 1:
                break
        report(
            f"k-means, {len(rows)} × 128, k={count}",
            ours,
            {"faiss": theirs},
            f"objective × {ratio:.4f}, {iterations} iterations",
        )


def chi_squared(args):
    for name, rows, bins, counts in (
        ("bags", 1000, 1000, 600),
        ("colours", 2000, 256, 50_000),
        ("few", 100, 1000, 600),
    ):
        rng = np.random.default_rng(0)
        x = (rng.multinomial(counts, rng.dirichlet(np.ones(bins), rows)) / counts).astype(np.float32)
        theirs, expected = best_time(partial(chi2_kernel, x))
        ours, values = best_time(partial(kernels.ChiSquared(), *[torch.from_numpy(x).to(args.device)] * 2))
        report(
            f"χ², {name}, {rows} × {bins}",
            ours,
            {"scikit-learn": theirs},
            f"off by {np.abs(values.cpu().numpy() - expected).max():.0e}",
        )


if __name__ == "__main__":
    run_cases(__doc__, sift, dense, clustering, chi_squared)
