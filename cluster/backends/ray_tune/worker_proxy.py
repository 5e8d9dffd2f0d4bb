"""What a local Ray starts in place of Python for a worker. It has the template fork the real one.

The worker dies with its stand-in, and the stand-in ends with its worker.
"""

import os
import runpy
import sys
from functools import partial

from cluster import processes


def run_script(arguments: list[str]) -> None:
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def main() -> None:
    os.environ["RAY_TMPDIR"] = os.environ["TUNEFLEET_SCRATCH"]  # so that a kill leaves nothing
    target = "cluster.backends.ray_tune.worker_proxy:run_script"
    with processes.start_from_shared(target, partial(print, end="")) as worker:
        try:
            worker.call(sys.argv[1:]).result()
        except processes.DiedError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
