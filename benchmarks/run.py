"""Every speed benchmark, each in a process of its own, and then one table with the worst row first."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from timing import HEADER, Row, arguments, has_peer

SCRIPTS = ["svm", "features", "detection", "models", "commands", "training", "pretrained", "search", "data"]
OPTIONAL_PEERS = {"sklearnex": "scikit-learn-intelex", "faiss": "faiss", "supervision": "supervision"}
OPTIONAL_PEERS |= {"kornia": "kornia", "torchkm": "TorchKM"}

if __name__ == "__main__":
    args, rows, failed = arguments(__doc__, SCRIPTS), [], []
    for name in args.names or SCRIPTS:
        with tempfile.NamedTemporaryFile("r") as file:
            options = f"--data={args.data}", f"--device={args.device}", f"--seed={args.seed}", f"--rows={file.name}"
            script = Path(__file__).with_name(f"{name}.py")
            if subprocess.run([sys.executable, script, *options], stdout=sys.stderr).returncode:
                failed.append(name)
            else:
                rows += json.load(file)
    if args.rows:
        args.rows.write_text(json.dumps(rows))
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}, {args.device}, seed {args.seed}\n{HEADER}")
    for row in sorted(rows, key=lambda row: (-row["floor"] / row["ratio"], row["ratio"])):
        print(Row(**row))
    for module, name in OPTIONAL_PEERS.items():
        if not has_peer(module):
            print(f"{name} cannot be imported here, so no row is against it.")
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
