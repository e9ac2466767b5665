"""PCA that is learnt from, and applied to, images with outlying or missing pixels."""

from visrec_torch.subspace.learning import fit_pca
from visrec_torch.subspace.model import RobustPCA

__all__ = ["RobustPCA", "fit_pca"]
