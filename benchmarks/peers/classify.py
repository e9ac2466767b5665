"""The pipeline of `experiment=classify` from OpenCV and scikit-learn. It has no vocabulary, and so needs no faiss."""

import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

sift, hog = cv2.SIFT_create(), cv2.HOGDescriptor((112, 112), (32, 32), (16, 16), (16, 16), 9)
ring = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
simple = np.array([(code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2 for code in range(256)])
uniform = np.where(simple, simple.cumsum() - 1, 58)
waves = normalize(np.cos(np.outer(range(3), np.arange(4) + 0.5) * np.pi / 4))
patterns = np.kron([np.outer(waves[i], waves[j]).ravel() for i in range(3) for j in range(3 - i)], np.eye(8))


def moments(grey, side, step, grids):
    places = range(8, side - 7, step)
    points = [cv2.KeyPoint(x, y, 16 / 6, 0) for y in places for x in places]
    roots = np.sqrt(
        normalize(sift.compute(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), points)[1], "l1")
    )
    values = np.pad((roots - 0.06) @ patterns.T, ((0, 0), (0, 1)), constant_values=0.5).reshape(len(places), -1, 49)
    cells = [c.reshape(-1, 49) for n in grids for band in np.array_split(values, n) for c in np.array_split(band, n, 1)]
    sizes, axes = np.linalg.eigh([cell.T @ cell for cell in cells])
    matrices = axes * np.sqrt(sizes.clip(0) / sizes.sum(1, keepdims=True))[:, None] @ axes.mT
    values = matrices[:, *np.triu_indices(49)].ravel()
    return np.sign(values) * np.sqrt(np.abs(values))


def describe(path):
    image = cv2.imread(str(path))
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    colours = np.sqrt(cv2.calcHist([cv2.resize(image, (64, 64))], [0, 1, 2], None, [6] * 3, [0, 256] * 3).ravel())
    small = cv2.resize(grey, (130, 130), interpolation=cv2.INTER_AREA)
    codes = sum((small[i : i + 128, j : j + 128] >= small[1:-1, 1:-1]) << bit for bit, (i, j) in enumerate(ring))
    quarters = uniform[codes].reshape(2, 64, 2, 64).swapaxes(1, 2).reshape(4, -1)
    lbp = np.sqrt([np.bincount(quarter, minlength=59) for quarter in quarters]).ravel()
    shape = moments(grey, 160, 4, (1, 3)), moments(grey, 80, 4, (2,)), hog.compute(cv2.resize(grey, (112, 112))).ravel()
    parts = zip((1, 0.65, 0.7, 1.4, 0.9, 0.45), (*shape, moments(grey, 192, 8, (1,)), lbp, colours), strict=True)
    return np.concatenate([weight * part / np.linalg.norm(part) for weight, part in parts])


def fit(grams, rows):
    searches = []
    for gram in grams:
        search = GridSearchCV(svm, {"estimator__C": [3, 30]}, cv=3, scoring="balanced_accuracy")
        searches.append((search.fit(gram[np.ix_(rows, rows)], y[rows]), gram))
    return max(searches, key=lambda pair: pair[0].best_score_)


paths = sorted(Path(sys.argv[1]).glob("*/*.jpg"))
x, y = np.array([describe(path) for path in paths], np.float32), np.array([path.parent.name for path in paths])
svm, right = OneVsRestClassifier(SVC(kernel="precomputed", class_weight="balanced")), 0
distances = euclidean_distances(x[:, -1677:], squared=True)
tables = [[x @ x.T / x.var(0).sum()], [np.exp(-gamma * distances / distances.mean()) for gamma in (0.25, 1)]]
for train, test in StratifiedKFold(shuffle=True, random_state=0).split(x, y):
    search, gram = max((fit(table, train) for table in tables), key=lambda pair: pair[0].best_score_)
    right += (search.predict(gram[np.ix_(test, train)]) == y[test]).sum()
fit(tables[0], np.arange(len(y)))
print(f"accuracy {right / len(y):.4f}")
