"""What both backends promise, shown with real processes."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.support import assert_toy_curves, is_alive, wait_for

SPACE = {"x": {"min": 0.0, "max": 1.0, "points": 101}}
SAMPLERS = ["random", "grid", "sobol", "bayesian", "forest"]
SCHEDULERS = ["none", "asha", "asha_promotion", "hyperband", "forecast"]
# Each sampler and each scheduler, in two pairings. test_search.py tries all pairs in one process.
PAIRS = [
    *zip(SAMPLERS, ["none", "asha", "hyperband", "asha_promotion", "forecast"], strict=True),
    *(
        pytest.param(*pair, marks=pytest.mark.long)
        for pair in zip(
            SAMPLERS, ["forecast", "asha_promotion", "none", "hyperband", "asha"], strict=True
        )
    ),
]


def slow_study(project, backend, scheduler="hyperband"):
    search = {"scheduler": scheduler, "trials": 10, "sampler": "random"}
    project.configure(backend=backend, space=SPACE | {"seconds": 0.08}, search=search)
    driver = project.start("run", "s.yaml")
    wait_for(lambda: len(project.ledger()) >= 6 or driver.poll() is not None)
    return driver


def assert_whole(project, trials=10):
    results = project.results()
    assert len(results) == trials
    assert {result.status for result in results} <= {"completed", "stopped"}
    assert_toy_curves(results)
    assert project.leftovers() == []


@pytest.mark.parametrize(("sampler", "scheduler"), PAIRS)
def test_a_search_finds_its_best_trial_and_trains_it_fully(project, backend, sampler, scheduler):
    search = {"sampler": sampler, "scheduler": scheduler, "trials": 14, "max_epochs": 8}
    project.configure(backend=backend, space=SPACE, search=search)
    done = project.cli("run", "s.yaml")
    assert_whole(project, 14)
    rows = json.loads(project.cli("results", "runs/s", "--format", "json").out)
    assert (rows[0]["epochs"], rows[0]["best_epoch"], rows[0]["status"]) == (8, 8, "completed")
    assert rows[0]["params"] == {"x": max(row["params"]["x"] for row in rows)}
    assert any(row["status"] == "stopped" for row in rows) == (scheduler != "none")
    assert len(project.ledger()) == sum(row["epochs"] for row in rows)
    assert len({pid for pid, *_ in project.ledger()}) <= 2  # workers are reused
    assert done.out.endswith("Export it with: tunefleet export runs/s -o checkpoint\n")
    assert all(line.startswith("[") for line in done.err.splitlines())
    assert "chatter" in project.log()
    # Python prints one if Ray's SIGTERM meets a spare worker that is collecting garbage.
    assert project.log().count("Traceback") == project.log().count("in sigterm_handler")
    assert "chatter" not in done.out + done.err


def test_each_bad_ending_is_told_apart_and_none_wins(project, backend):
    faults = ["none", "nan", "raise", "memory", "hang", "die"]
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 3, "epoch_timeout": 3}
    project.configure(backend=backend, space={"x": 0.5, "fault": faults}, search=search)
    project.cli("run", "s.yaml")
    assert [r.params["fault"] for r in project.results() if r.score is not None] == ["none"]
    trials = {trial.params["fault"]: trial for trial in project.trials()}
    assert (trials["nan"].status, trials["nan"].epochs[1].metrics["loss"]) == ("diverged", None)
    assert {trials[fault].status for fault in faults[2:]} == {"failed"}
    assert trials["raise"].reason.startswith("ValueError: as planned (toy.py, line")
    assert 'raise ValueError("as planned")' in trials["raise"].traceback
    assert trials["memory"].reason.startswith("MemoryError")
    assert "epoch_timeout" in trials["hang"].reason
    assert "time.sleep(600)" in trials["hang"].traceback
    assert "its worker died 4 times in epoch 2" in trials["die"].reason
    assert project.repeats() == 3


def test_a_killed_worker_loses_at_most_one_epoch(project, backend):
    driver = slow_study(project, backend)
    os.kill(int(project.ledger()[-1][0].partition("@")[0]), signal.SIGKILL)
    project.finish(driver)
    assert_whole(project)
    assert project.repeats() <= 1


@pytest.mark.long
def test_signals_stop_everything_and_the_same_command_continues(project, backend):
    driver = slow_study(project, backend)
    driver.suspend()  # so that it holds the study for as long as the second driver needs
    second = project.cli("run", "s.yaml", code=1)
    assert f"already being run by process {driver.pid}" in second.err
    stop = signal.SIGINT if backend == "ray" else signal.SIGTERM
    driver.send_signal(stop)
    driver.resume()
    project.finish(driver, 128 + stop)
    assert project.leftovers() == []
    assert "running" not in {result.status for result in project.results()}

    trained = len(project.ledger())
    driver = project.start("run", "s.yaml", "--set", "search.trials=24")
    wait_for(lambda: len(project.ledger()) > trained + 3)
    family = driver.children(recursive=True)
    driver.kill()
    wait_for(lambda: not any(map(is_alive, family)), 10)
    other = "keras_tuner" if backend == "ray" else "ray"
    project.cli("run", "s.yaml", "--set", "search.trials=24", "--set", f"backend={other}")
    assert_whole(project, 24)
    assert project.repeats() <= 4


def test_failing_alike_ends_the_study_with_the_error_and_no_secret(project, backend):
    project.configure(backend=backend, search={"trials": 200})
    (project.folder / "broken").write_text("login with hunter2-secret failed")
    done = project.cli("run", "s.yaml", code=1, SERVICE_TOKEN="hunter2-secret")
    assert "trials in a row failed with RuntimeError: login with *** failed" in done.err
    assert len(project.results()) < 100
    assert not any(b"hunter2" in p.read_bytes() for p in project.study.rglob("*") if p.is_file())


def test_every_worker_gets_work_even_when_trials_are_short(project, backend):
    search = {"sampler": "random", "trials": 100_000, "max_epochs": 1}
    project.configure(backend=backend, search=search, resources={"workers": 3})
    driver = project.start("run", "s.yaml")
    wait_for(lambda: len({row[0] for row in project.ledger()}) == 3 or driver.poll() is not None)
    listening, commands = [], []
    for process in driver.children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Ray's spare workers come and go
            links = process.net_connections()
            listening += [link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN]
            commands.append(" ".join(process.cmdline()))
    driver.terminate()
    project.finish(driver, 143)
    assert listening
    assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    # Ray's dashboard process is the one that asks cloud metadata services.
    assert not any("dashboard/dashboard.py" in command for command in commands)


@pytest.mark.long
def test_ray_lets_idle_workers_go_while_the_last_trial_trains(project):
    """Tune keeps one spare. An autoscaler can remove the others' nodes."""
    points = [{"x": n / 10, "seconds": 3 if n else 600} for n in range(4)]
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": [3, 600]}
    search = {"trials": 4, "initial": points, "scheduler": "none", "max_epochs": 3}
    project.configure(space=space, search=search, resources={"workers": 4})
    project.start("run", "s.yaml")
    wait_for(lambda: len({row[0] for row in project.ledger()}) == 4, 60)
    workers = [psutil.Process(int(row[0].partition("@")[0])) for row in project.ledger()]
    wait_for(lambda: len(set(filter(is_alive, workers))) <= 2, 60)
    assert [trial.status for trial in project.trials()] == ["running"] + ["completed"] * 3
