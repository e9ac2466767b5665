"""python evaluate.py checkpoint=FILE [data=KIND data.root=PATH] [output_dir=DIR]"""

import sys

from visrec_torch.run.command_line import main

if __name__ == "__main__":
    main("evaluate", sys.argv[1:])
