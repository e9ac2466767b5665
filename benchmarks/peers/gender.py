"""The work of `experiment=gender_svm` in scikit-learn, on intelex where it is installed. Takes LFW's folder."""

import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

try:
    from sklearnex.svm import SVC
except ImportError:
    from sklearn.svm import SVC

root = Path(sys.argv[1])
female, male = (set((root / f"{name}_names.txt").read_text().split()) for name in ("female", "male"))
paths = [path for path in sorted(root.rglob("*.jpg")) if (path.name in female) != (path.name in male)]
crops = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[71:183, 89:161] for path in paths]
faces = np.array([cv2.equalizeHist(cv2.resize(crop, (12, 21), interpolation=cv2.INTER_AREA)) for crop in crops])
mask = np.hypot(*np.meshgrid((2 * np.arange(12) + 1) / 12 - 1, (2 * np.arange(21) + 1) / 21 - 1)) <= 1.1
x = np.concatenate([faces, faces[..., ::-1]])[:, mask].astype(np.float32) / 255 - 0.5
y, people = np.tile([path.name in male for path in paths], 2), np.tile([path.stem[:-5] for path in paths], 2)
unit = 1 / (2 * x.var(0).sum())


def units(distances):
    return np.exp(-unit * distances**2)


network = make_pipeline(KMeans(100, n_init=1, max_iter=4), FunctionTransformer(units), RidgeClassifier(0.01))
shrinkages = [0.03, 0.2, 0.5, 0.8]
searches = {  # an estimator, its grid and how many inner folds try it
    "svm_rbf": (SVC(), {"C": [0.3, 1, 3, 10, 30, 100], "gamma": unit * 2.0 ** np.arange(-2, 3)}, 5),
    "svm_cubic": (SVC(kernel="poly", coef0=1), {"C": [0.1, 0.3, 1, 3], "gamma": [unit, 4 * unit]}, 5),
    "ensemble_rbf": (BaggingClassifier(clone(network).set_params(kmeans__n_clusters=300), 8), {}, 1),
    "classical_rbf": (network, {"kmeans__n_clusters": [50, 100, 200], "ridgeclassifier__alpha": [0.01, 0.1]}, 1),
    "quadratic": (QuadraticDiscriminantAnalysis(), {"reg_param": shrinkages}, 2),
    "fisher": (LinearDiscriminantAnalysis("lsqr"), {"shrinkage": shrinkages}, 2),
    "nearest_neighbor": (KNeighborsClassifier(1), {}, 1),
    "linear": (LinearDiscriminantAnalysis("lsqr", priors=[0.5, 0.5]), {"shrinkage": shrinkages}, 2),
}


def fit(name, rows):
    estimator, grid, trials = searches[name]
    inner = list(StratifiedGroupKFold().split(rows, y[rows], people[rows]))[:trials]
    return GridSearchCV(estimator, grid, cv=inner).fit(x[rows], y[rows])


folds = list(StratifiedGroupKFold().split(x, y, people))
errors = {name: np.mean([1 - fit(name, train).score(x[test], y[test]) for train, test in folds]) for name in searches}
fit("svm_rbf", np.arange(len(x)))
print(f"error {errors['svm_rbf']:.4f}")
