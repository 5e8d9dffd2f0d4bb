"""What a local Ray starts in place of Python for a worker. It has the template fork the real one.

Each of the two processes ends when the other does.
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
    with processes.start_from_template(target, partial(print, end="")) as worker:
        try:
            worker.call(sys.argv[1:]).result()
        except processes.DiedError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
