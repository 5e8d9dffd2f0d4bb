import os
import platform
import sys
from pathlib import Path

import psutil
import pytest

from cluster import processes
from cluster.errors import StudyError
from cluster.processes import DiedError
from tests.support import ROOT, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
ENV = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT / "tests/code"), "COLOUR": "red"}


def start(name, lines=None, **env):
    log = [] if lines is None else lines
    return processes.start(f"probes:{name}", ENV | env, log.append, keras=True)


def ask(name, *args, lines=None, **env):
    with start(name, lines, **env) as child:
        return child.call(*args).result()


def test_children_share_an_import_but_nothing_else_and_outlive_the_template():
    with processes.process_pool():
        first, second = ask("describe"), ask("describe", COLOUR="blue")
        assert first["parent"] == second["parent"] != os.getpid()
        assert (first["colour"], second["colour"]) == ("red", "blue")
        assert first["draw"] != second["draw"]
        assert first["folder"] != second["folder"]

        with pytest.raises(DiedError, match="was killed by SIGKILL") as died:
            ask("die", -9)
        assert not died.value.while_loading
        with pytest.raises(DiedError, match="exited with 3, after printing: last words"):
            ask("die", 3)
        with pytest.raises(StudyError, match="no attribute 'absent'"):
            ask("absent")

        template = psutil.Process(first["parent"])
        with start("describe") as orphan:
            template.kill()
            assert orphan.call().result()["colour"] == "red"
        wait_for(lambda: template.status() == psutil.STATUS_ZOMBIE and template.num_threads() == 1)
        assert ask("describe")["parent"] == os.getpid()
    assert not template.is_running()


def test_a_child_starts_afresh_if_the_template_dies_while_importing(tmp_path):
    crash = "import os, sys\nif '--template' in sys.argv: os.abort()"
    (tmp_path / "keras.py").write_text(crash)
    with processes.process_pool(), pytest.raises(DiedError, match="exited with 3"):
        ask("die", 3, PYTHONPATH=f"{tmp_path}:{ENV['PYTHONPATH']}")


def test_a_scratch_folder_may_be_too_long_for_a_socket_but_must_exist(tmp_path, monkeypatch):
    (tmp_path / "keras.py").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(folder := tmp_path / ("long" * 30)))
    with pytest.raises(StudyError, match="set RAY_TMPDIR"):
        ask("die", 3)
    folder.mkdir()
    with processes.process_pool(), pytest.raises(DiedError, match="exited with 3"):
        ask("die", 3, PYTHONPATH=f"{tmp_path}:{ENV['PYTHONPATH']}")
    assert not any(folder.iterdir())


def test_only_children_without_a_gpu_are_forked():
    with processes.process_pool():
        assert not processes.with_template({"CUDA_VISIBLE_DEVICES": "0"})[
            processes.TEMPLATE_VARIABLE
        ]
        assert not processes.with_template({})[processes.TEMPLATE_VARIABLE]


def test_leaving_does_not_wait_for_an_import_and_leaves_nothing(tmp_path):
    (tmp_path / "keras.py").write_text("import time; time.sleep(60_000)")
    before = psutil.Process().children()
    with processes.process_pool():
        env = ENV | {"PYTHONPATH": str(tmp_path)}
        processes.start_early("probes:describe", env, keras=True)
        address = Path(processes.with_template(env)[processes.TEMPLATE_VARIABLE])
        assert address.parent.stat().st_mode & 0o077 == 0
    assert set(psutil.Process().children()) <= set(before)
    assert not address.parent.exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is chosen on x86 only")
def test_onednn_is_on_and_plans_a_convolutions_gradient_once(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    lines = []
    ask("train", lines=lines, ONEDNN_VERBOSE="profile")
    gradients = [line for line in lines if ",backward_weights," in line]
    assert sum(",exec," in line for line in gradients) == 10
    assert sum(",create:" in line for line in gradients) == 1
