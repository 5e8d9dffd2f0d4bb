import os
import sys

import pytest
from hypothesis import settings

from tests.support import InProcess, Project, call_directly
from trainables.hardware import thread_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.update(thread_limits(1), KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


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
    from cluster.study import driver

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(processes, "call", call_directly)
    monkeypatch.setattr(driver._Driver, "_launch", lambda self, _: InProcess(self._job, project))
    monkeypatch.setattr(driver._Driver, "_score_winner", lambda self, trials: None)
    return project


@pytest.fixture(params=["ray", "keras_tuner"])
def backend(request):
    return request.param
