"""The command that users run on a GPU, rehearsed where there is only Keras on JAX."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.mark.long
def test_the_verdict_needs_neither_tensorflow_nor_ray(tmp_path):
    venv.create(tmp_path, symlinks=True)
    site = next(tmp_path.glob("lib/*/site-packages"))
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if not installed.name.startswith(("tensorflow", "ray")):
            (site / installed.name).symlink_to(installed)
    env = {name: value for name, value in os.environ.items() if "KERAS_BACKEND" not in name}
    command = [tmp_path / "bin/python", "-m", "scripts.gpu_verdict", "--rehearse"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Keras on jax\nTests: 1 passed, 1 skipped" in done.stdout
    assert "Rehearsal on a CPU: works, at " in done.stdout
    assert "tensorflow" not in done.stdout
