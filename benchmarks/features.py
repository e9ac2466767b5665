"""Local features, k-means and the χ² kernel beside OpenCV, kornia, faiss and scikit-learn."""

from functools import partial

import cv2
import inputs
import numpy as np
import torch
from sklearn.metrics.pairwise import chi2_kernel
from timing import Missing, has_peer, race, report, run_cases

from visrec_torch import features, kernels
from visrec_torch.solvers.kmeans import kmeans


def grey_array(image):
    return cv2.cvtColor(image.permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY)


def both_ways(name, module, argument, peers, floors, note=""):
    """A module and its TorchScript, which has no fused loops and so its own floor, against peers' jobs by name."""
    own, scripted, *theirs = race(
        partial(module, *argument), partial(torch.jit.script(module), *argument), *peers.values()
    )
    seconds = {peer: timed.seconds for peer, timed in zip(peers, theirs, strict=True)}
    others = [f"{peer} {taken / own.seconds:.1f}" for peer, taken in seconds.items() if taken > min(seconds.values())]
    report(name, own, seconds, floors[0], ", ".join([note, *others]).strip(", "))
    report(name, scripted, seconds, floors[1], interface="TorchScript")


def image_sets(args):
    for count, height, width in ((8, 240, 320), (8, 480, 640), (1, 1440, 1920)):
        yield f"{count} of {width} × {height}", inputs.photos(args, count, height, width)


def kornia_job(name, arrays, device, **options):
    """On the smallest photos alone, since it takes seconds on the others."""
    if not has_peer("kornia") or arrays[0].size > 100_000:
        return {}
    import kornia.feature

    module = getattr(kornia.feature, name)(**options).to(device)
    planes = [torch.from_numpy(array)[None, None].to(device) / 255 for array in arrays]
    return {"kornia": lambda: [module(plane) for plane in planes]}


def sift(args):
    module, peer = features.SIFT().to(args.device), cv2.SIFT_create()
    for name, images in image_sets(args):
        arrays, images = [grey_array(image) for image in images], [image.to(args.device) for image in images]

        def opencv(arrays=arrays):
            return [peer.detectAndCompute(array, None) for array in arrays]

        counts = sum(len(one["keypoints"]) for one in module(images)), sum(len(one[0]) for one in opencv())
        peers = {"OpenCV": opencv} | kornia_job(
            "SIFTFeature", arrays, args.device, num_features=counts[0] // len(images)
        )
        both_ways(f"SIFT, {name}", module, [images], peers, (1.3, 1 / 3), f"keypoints {counts}")


def dense(args):
    module, peer = features.DenseSIFT(step=4, size=16).to(args.device), cv2.SIFT_create()
    for name, images in image_sets(args):
        arrays, images = [grey_array(image) for image in images], [image.to(args.device) for image in images]
        grids = [[cv2.KeyPoint(x, y, 16 / 6, 0) for x, y, _, _ in one["keypoints"].tolist()] for one in module(images)]
        peers = {"OpenCV": partial(lambda arrays, grids: list(map(peer.compute, arrays, grids)), arrays, grids)}
        peers |= kornia_job("DenseSIFTDescriptor", arrays, args.device, stride=4, rootsift=False)
        both_ways(f"dense SIFT, {name}", module, [images], peers, (3, 2))


def clustering(args):
    """Ours gets the fewest iterations that reach the objective of faiss's default 25."""
    if not has_peer("faiss"):
        raise Missing("faiss")
    import faiss

    def objective(rows, centres):
        return float(torch.cdist(rows, centres.cpu()).amin(1).square().sum())

    def ours(rows, count, iterations):
        return kmeans(rows.to(args.device), count, torch.Generator().manual_seed(0), iterations)

    found = features.DenseSIFT(8, 16, root=True)(inputs.photos(args, 22, 480, 640))
    points = torch.cat([one["descriptors"] for one in found])
    for count in (100, 1000):
        rows, peer = points[:: len(points) // (100 * count)].contiguous(), faiss.Kmeans(128, count)
        peer.train(rows.numpy())
        goal = objective(rows, torch.from_numpy(peer.centroids))
        iterations = next(n for n in range(8, 200, 2) if objective(rows, ours(rows, count, n)) <= goal)
        own, theirs = race(partial(ours, rows, count, iterations), partial(peer.train, rows.numpy()))
        report(
            f"k-means, {len(rows)} × 128, k={count}", own, {"faiss": theirs.seconds}, 0.8, f"{iterations} iterations"
        )


def chi_squared(args):
    rng = np.random.default_rng(args.seed)
    for name, bins, counts in (("bags", 1000, 600), ("colours", 256, 50_000)):
        for rows in (150, 1500):
            x = (rng.multinomial(counts, rng.dirichlet(np.ones(bins), rows)) / counts).astype(np.float32)
            pair, kernel = [torch.from_numpy(x).to(args.device)] * 2, kernels.ChiSquared()
            note = f"off by {np.abs(kernel(*pair)[:50].cpu().numpy() - chi2_kernel(x[:50], x)).max():.0e}"
            both_ways(f"χ², {rows} {name}", kernel, pair, {"scikit-learn": partial(chi2_kernel, x)}, (5, 5), note)


if __name__ == "__main__":
    run_cases(__doc__, sift, dense, clustering, chi_squared)
