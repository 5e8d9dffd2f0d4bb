from tests.support import assert_toy_curves, free_port, wait_for

SPACE = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.1}


def test_workers_may_come_early_midway_or_late_and_one_may_vanish(project):
    search = {"scheduler": "hyperband", "trials": 8, "worker_timeout": 3}
    project.configure(space=SPACE, search=search)
    place = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free_port())}
    place["TUNEFLEET_TOKEN"] = "a shared sécret"

    def worker(name, **env):
        return project.start("worker", "s.yaml", KERASTUNER_TUNER_ID=name, **place | env)

    early = worker("not-a-chief")
    assert "joining the chief" in early.stderr.readline()
    gpus = "--set=resources.gpus=1"  # a chief trains nothing, so it need not have one
    chief = project.start("chief", "s.yaml", gpus, KERASTUNER_TUNER_ID="chief", **place)
    wait_for(lambda: len(project.ledger()) >= 4)
    early.kill()
    stranger = project.finish(worker("tuner1", TUNEFLEET_TOKEN="a guess"), code=1)
    assert "refused this worker; set TUNEFLEET_TOKEN" in stranger.err
    midway = worker("tuner2")
    project.finish(chief)
    project.finish(midway)
    assert "the study has ended" in project.finish(worker("tuner3")).err
    results = project.results()
    assert len(results) == 8
    assert {result.status for result in results} == {"completed", "stopped"}
    assert_toy_curves(results)
    assert project.repeats() <= 1
    assert project.leftovers() == []


def test_a_chief_beyond_loopback_needs_a_token(project):
    project.configure()
    assert "set TUNEFLEET_TOKEN" in project.cli("chief", "s.yaml", "--bind", "0.0.0.0", code=2).err
    assert not project.study.exists()


def test_a_worker_with_no_chief_gives_up(project):
    project.configure(resources={"workers": 1})
    done = project.cli("worker", "s.yaml", "--port", free_port(), "--wait", 1, code=1)
    assert "no chief answered" in done.err


def test_a_worker_that_cannot_even_load_is_not_restarted_for_ever(project):
    project.configure(resources={"workers": 1})
    (project.folder / "site").mkdir()
    (project.folder / "site/keras_tuner.py").write_text("import os; os.abort()")
    done = project.cli("worker", "s.yaml", code=1, PYTHONPATH=str(project.folder / "site"))
    assert "was killed by SIGABRT" in done.err
