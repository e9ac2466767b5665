"""The program of each process that `launching` starts. It takes a job's name, and its settings as JSON."""

import io
import json
import signal
import sys
from contextlib import redirect_stdout

from visrec_torch.errors import exit_on_error
from visrec_torch.run import jobs

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the process that launched these says so, and prints the result
    with exit_on_error(), redirect_stdout(io.StringIO()):
        getattr(jobs, sys.argv[1])(json.loads(sys.argv[2]))
