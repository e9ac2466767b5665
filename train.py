"""python train.py experiment=NAME [data=KIND data.root=PATH] [output_dir=DIR]"""

import sys

from visrec_torch.run.command_line import main

if __name__ == "__main__":
    main("train", sys.argv[1:])
