"""What the benchmarks run on: real sets from a folder, and generated ones that follow a seed."""

import numpy as np
import scipy.sparse
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.preprocessing import normalize
from timing import existing

from visrec_torch._utils.files import find_images
from visrec_torch.data.digits import read_digits
from visrec_torch.data.public import read_coil100, read_lfw
from visrec_torch.features import Frame, Thumbnail


def faces(data):
    lfw = read_lfw(existing(data / "lfw"))
    rows = np.random.default_rng(0).permutation(len(lfw))[:1755]
    crops = Frame([0.356, 0.284, 0.644, 0.732])([lfw.load(row) for row in rows])
    return Thumbnail(21, 12, equalised=True, masked=True)(crops).double().numpy(), lfw.labels.numpy()[rows]


def coil(data):
    views = read_coil100(existing(data / "coil-100"))
    x = Thumbnail(32, 32)([views.load(row) for row in range(len(views))]).double().numpy()
    y, test = views.labels.numpy(), views.test.numpy()
    return x[~test], y[~test], x[test]


def a9a(data):
    x, y = load_svmlight_file(existing(data / "libsvm" / "a9a"))
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return x, y


def mnist(data):
    digits = read_digits(existing(data / "mnist"))
    return digits.items.double().numpy() / 255, digits.labels.numpy()


def documents(seed, rows, words=30_000, length=60, topics=2):
    """Unit-length bags of Zipf-distributed words, a tenth of which depend on the topic."""
    rng = np.random.default_rng(seed)
    y = rng.integers(topics, size=rows)
    ranks = (words ** rng.random((rows, length))).astype(int)
    columns = np.where(rng.random(ranks.shape) < 0.1, (ranks + 97 * y[:, None]) % words, ranks - 1)
    entries = np.log(2.0 + columns.ravel()), (np.repeat(np.arange(rows), length), columns.ravel())
    return normalize(scipy.sparse.csr_matrix(entries, (rows, words))), y


def clusters(seed, rows, columns, classes=2, **options):
    informative = min(columns, 12)
    return make_classification(
        rows, columns, n_informative=informative, n_redundant=0, n_classes=classes, random_state=seed, **options
    )


def photos(args, count, height, width):
    """Photos that the seed picks, cut to a size. One above 640 × 480 is a mosaic, since enlarging would blur it."""
    folders = [existing(args.data / "boxes" / name / "images" / "test") for name in ("aquarium", "cards", "raccoons")]
    paths = [path for folder in (*folders, existing(args.data / "VOC2007")) for path in find_images(folder)[:60]]
    rng, tile, images = np.random.default_rng(args.seed), (min(width, 640), min(height, 480)), []
    for _ in range(count):
        mosaic = Image.new("RGB", (width, height))
        for top in range(0, height, tile[1]):
            for left in range(0, width, tile[0]):
                mosaic.paste(ImageOps.fit(Image.open(rng.choice(paths)), tile), (left, top))
        images.append(torch.from_numpy(np.array(mosaic)).permute(2, 0, 1))
    return images


def pictures(seed, count, height, width):
    """Discs that cover each other, for a machine without data. They have far more keypoints than photos do."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        picture = Image.new("RGB", (width, height), "grey")
        pen, discs = ImageDraw.Draw(picture), height * width // 150
        places, radii = rng.random((discs, 2)) * (width, height), (3 / rng.random(discs) ** 0.6).clip(max=120)
        colours = rng.integers(30, 180, (discs, 1)) + rng.integers(0, 50, (discs, 3))
        for place, radius, colour in zip(places.tolist(), radii, colours.tolist(), strict=True):
            pen.circle(place, radius, tuple(colour))
        noisy = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.8))) + rng.integers(0, 5, (height, width, 3))
        images.append(torch.from_numpy(noisy).byte().permute(2, 0, 1))
    return images
