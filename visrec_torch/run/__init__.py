from pathlib import Path

import visrec_torch

CONFIG_PACKAGE = "visrec_torch.conf"

# A checkout has `conf` beside the package, and its scripts import that package whatever is installed.
_PACKAGE = Path(__file__).parents[1]
if not (_PACKAGE / "conf").is_dir():
    visrec_torch.__path__.append(str(_PACKAGE.parent))
