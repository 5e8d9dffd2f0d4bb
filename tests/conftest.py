import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import InProcess, Project, call_directly
from trainables.hardware import kernel_choices, thread_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
CARDS = os.environ.get("TEST_GPUS")  # for the tests marked gpu; no other sees any
os.environ.update(thread_limits(1) | kernel_choices(), CUDA_VISIBLE_DEVICES="")
os.environ["KERAS_BACKEND"] = os.environ.get("TEST_KERAS_BACKEND", "tensorflow")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_runtest_setup(item):
    if item.get_closest_marker("hosts"):
        # Root in a user namespace is not enough for sshd.
        identities = Path("/proc/self/uid_map")
        if os.geteuid() or not identities.exists() or identities.read_text().split()[2] == "1":
            pytest.skip("making several hosts needs root, on Linux")
        if not all(map(shutil.which, ["/usr/sbin/sshd", "ssh", "rsync", "ip", "curl"])):
            pytest.skip("making several hosts needs sshd, ssh, rsync, iproute2 and curl")
    if item.get_closest_marker("gpu") and not CARDS:
        pytest.skip("`make test-gpu` runs the tests that need a GPU")
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("`make test-long` runs the slowest tests")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TUNEFLEET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's working directory. Commands run in real processes."""
    folder = tmp_path / "my pröject"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TOY_FOLDER", str(folder))
    made = Project(folder)
    yield made
    made.close()


@pytest.fixture
def quick(project, monkeypatch):
    """The same, but the API trains in this process, which saves starting a backend."""
    from cluster import processes
    from cluster.study.running import driver

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(processes, "call", call_directly)
    monkeypatch.setattr(driver.Driver, "_launch", lambda self: InProcess(self, project))
    monkeypatch.setattr(driver.Launcher, "warm_up", lambda self, config: None)
    monkeypatch.setattr(driver.Driver, "_score_winner", lambda self, trials: None)
    return project


@pytest.fixture(params=["ray", "keras_tuner"])
def backend(request):
    return request.param
