"""Outages, freezes, hangs and slow machines, with real processes."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from cluster import study
from cluster.backends.coordinator import Coordinator
from cluster.store.directory import Store
from cluster.study import StudyError
from cluster.study.running import overtime
from scripts import slow_s3
from tests.support import KilledError, assert_toy_curves, free_port, pretend_cards, wait_for

SPACE = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.2}
SHORT = {"scheduler": "none", "sampler": "random", "trials": 4, "max_epochs": 3}


@pytest.mark.long
def test_a_study_outlasts_an_outage_of_s3(project, backend):
    port = free_port()
    (server := ThreadedMotoServer("127.0.0.1", port, verbose=False)).start()
    options = f"scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
    s3, bucket = fs.FileSystem.from_uri(f"s3://a:b@outage?{options}&allow_bucket_creation=true")
    s3.create_dir(bucket)
    storage = f"s3://a:b@outage/{backend}"
    project.configure(backend=backend, space=SPACE, search=SHORT, storage=f"{storage}?{options}")
    driver = project.start("run", "s.yaml")
    wait_for(lambda: len(project.ledger()) >= 3)
    server.stop()
    assert any("the storage does not answer" in line for line in driver.stderr)
    server.start()  # moto keeps its buckets for as long as this process lives
    try:
        project.finish(driver)
        results = study.results(f"{storage}/s?{options}")
    finally:
        server.stop()
    assert [result.status for result in results] == ["completed"] * 4
    assert_toy_curves(results)
    assert project.repeats() == 0


@pytest.mark.long
def test_a_frozen_machine_uses_up_no_limit_and_no_timeout(project):
    search = SHORT | {"time_limit": 7, "epoch_timeout": 4, "worker_timeout": 4}
    project.configure(backend="keras_tuner", space=SPACE, search=search)
    driver = project.start("run", "s.yaml")
    wait_for(lambda: len(project.ledger()) >= 3)
    family = [driver, *driver.children(recursive=True)]
    for act, seconds in ((psutil.Process.suspend, 8), (psutil.Process.resume, 0)):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                act(process)
        time.sleep(seconds)
    project.finish(driver)
    assert [result.status for result in project.results()] == ["completed"] * 4
    assert project.repeats() == 0


def test_an_epoch_that_hangs_past_the_time_limit_is_named_and_given_up(project, monkeypatch):
    monkeypatch.setattr(overtime, "_GRACE_SECONDS", 0.5)
    space, search = {"x": 0.5, "fault": "hang"}, {"time_limit": 1}
    project.configure(backend="keras_tuner", space=space, search=search)
    with pytest.warns(UserWarning, match="given up: epoch 2 of trial 0, on "):
        outcome = project.run()
    assert outcome.out_of_time
    assert [(result.status, result.epochs) for result in outcome.results] == [("paused", 1)]
    assert project.leftovers() == []


SLOW_START = """
import os, sys, time
if sys.orig_argv[1].endswith("default_worker.py"):
    try:
        os.mkdir(os.environ["TOY_FOLDER"] + "/first")
    except FileExistsError:
        time.sleep({seconds})
"""


@pytest.mark.long
def test_ray_workers_that_are_slow_to_start_all_join(project):
    (project.folder / "site").mkdir()
    (project.folder / "site/sitecustomize.py").write_text(SLOW_START.format(seconds=25))
    search = {"sampler": "random", "scheduler": "none", "trials": 100_000, "max_epochs": 2}
    project.configure(space=SPACE, search=search, resources={"workers": 4})
    project.start("run", "s.yaml", PYTHONPATH=str(project.folder / "site"))
    wait_for(project.ledger)
    began = time.monotonic()
    wait_for(lambda: len({row[0] for row in project.ledger()}) == 4, 60)
    assert time.monotonic() - began > 15


def test_a_chief_with_no_worker_gives_up(quick, monkeypatch):
    from cluster.backends.keras_tuner import oracle

    quick.configure(search={"trials": 1})
    quick.run()
    store = Store(str(quick.study))
    run = store.require_run()
    chief = oracle.LeasingOracle(Coordinator(store, run), store, run)
    chief.expire_leases()
    assert chief.error is None
    monkeypatch.setattr(oracle, "_ALONE_MINUTES", 0)
    chief.expire_leases()
    assert "no worker has asked for a trial" in str(chief.error)


@pytest.mark.long
def test_a_trial_that_spoils_its_process_costs_no_other_trial(project, backend):
    search = SHORT | {"trials": 2, "initial": [{"fault": "spoil"}]}
    space = {"x": 0.5, "fault": ["spoil", "none"]}
    project.configure(backend=backend, space=space, search=search, resources={"workers": 1})
    project.cli("run", "s.yaml")
    assert [trial.status for trial in project.trials()] == ["failed", "completed"]
    assert project.repeats() == 0


@pytest.mark.long
def test_a_silent_server_is_announced_and_does_not_hold_up_ctrl_c(project):
    with slow_s3.serving() as s3:
        search = SHORT | {"trials": 1000}
        project.configure(backend="keras_tuner", space=SPACE, search=search, storage=s3.uri("runs"))
        driver = project.start("run", "s.yaml")
        wait_for(lambda: len(project.ledger()) >= 3)
        s3.delay = 600
        assert any("the storage does not answer (it is silent)" in line for line in driver.stderr)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(40) == 130
    wait_for(lambda: not project.leftovers(), 10)


CARD_FAULTS = {
    "crash": "os.kill(os.getpid(), signal.SIGKILL)",
    "raise": "raise RuntimeError('no kernel image')",
    "full disk": "raise OSError(28, 'No space left on device')",
}


@pytest.mark.long
@pytest.mark.parametrize("fault", CARD_FAULTS)
def test_a_bad_worker_is_set_aside_by_name_and_costs_no_trial(project, monkeypatch, backend, fault):
    pretend_cards(project, monkeypatch, 3)
    (project.folder / "bad-1").write_text(CARD_FAULTS[fault])
    keys = {"space": SPACE | {"seconds": 1}, "search": SHORT | {"trials": 20, "max_epochs": 2}}
    project.configure(backend=backend, resources={"workers": 3}, **keys)
    assert "GPU 1 is set aside: " in project.cli("run", "s.yaml").err
    assert [result.status for result in project.results()] == ["completed"] * 20
    assert_toy_curves(project.results())


@pytest.mark.long
def test_bad_trials_cost_no_worker(project, monkeypatch, backend):
    pretend_cards(project, monkeypatch, 2)
    space = {"x": 0.5, "fault": ["none", "raise", "die"], "seconds": 0.3}
    search = SHORT | {"sampler": "grid", "trials": 3}
    project.configure(backend=backend, space=space, search=search)
    assert "set aside" not in project.cli("run", "s.yaml").err
    statuses = {(trial.params["fault"], trial.status) for trial in project.trials()}
    assert statuses == {("none", "completed"), ("raise", "failed"), ("die", "failed")}


def test_a_failure_that_a_kill_left_unjudged_is_tried_again(quick):
    quick.configure(search=SHORT | {"initial": [{"x": 0.5}]}, resources={"workers": 1})
    quick.steps_before_kill = 1
    with pytest.raises(KilledError):
        quick.run()
    (broken := quick.folder / "broken").write_text("a bad card")
    with pytest.raises(KilledError):
        quick.run()
    assert quick.trials()[0].status == "failed"
    broken.unlink()
    quick.steps_before_kill = None
    assert [result.status for result in quick.run().results] == ["completed"] * 4


def test_an_error_that_names_a_file_in_another_encoding_is_recorded(quick):
    (quick.folder / "bad-").write_text("raise ValueError(os.fsdecode(b'caf\\xe9.png'))")
    quick.configure(search=SHORT | {"trials": 1})
    with pytest.raises(StudyError):
        quick.run()
    (trial,) = quick.trials()
    assert "caf\\udce9.png" in trial.reason
    assert not trial.will_train


def test_the_journal_shows_a_trial_as_running_once_a_worker_has_said_hello(quick, tmp_path):
    quick.configure(search=SHORT)
    quick.steps_before_kill = 1
    with pytest.raises(KilledError):
        quick.run()
    store = Store(str(quick.study))
    coordinator = Coordinator(store, store.require_run(), scratch=tmp_path)
    numbers = [coordinator.next_trial() for _ in range(3)]
    assert coordinator.report(numbers[-1], coordinator.hand_over(numbers[-1]))
    assert (
        json.loads(next(tmp_path.glob("journal*")).read_text().splitlines()[-1])["status"]
        == "running"
    )
