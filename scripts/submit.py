"""Runs a study on the cluster that `ray submit` has copied this file to.

    ray submit CLUSTER.yaml scripts/submit.py -- CONFIG [--set key=value]...

Paths are relative to the folder that the launcher file mounts as ~/tunefleet.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if (project := Path.home() / "tunefleet").is_dir():
        os.chdir(project)
    command = [sys.executable, "-P", "-m", "tunefleet", "run", "--address", "auto", *sys.argv[1:]]
    os.execv(sys.executable, command)
