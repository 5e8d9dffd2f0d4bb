"""A user's own sampler and scheduler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tunefleet
from cluster.config import loading, schema
from cluster.search.samplers.table import SAMPLERS
from cluster.search.schedulers.table import SCHEDULERS
from tests.support import ROOT, KilledError, assert_toy_curves
from tests.tunefleet.test_commands import write_examples

OWN = {"sampler": "climb.py:Climb", "scheduler": "median.py:MedianStopping"}
SPACE = {name: {"min": 0.0, "max": 1.0} for name in "xy"}
HEAD = "import numpy, sys\nfrom tunefleet import Decision, Sampler, Scheduler\n"
ASK = "class Mine(Sampler):\n def ask(self, number): "
REPORT = "class Mine(Scheduler):\n def report(self, trial, rung, gain): "


def write_pages_classes(project):
    write_examples((ROOT / "docs/search.md").read_text(), project.folder)


def use(project, key, source, **config):
    (project.folder / "mine.py").write_text(HEAD + source)
    project.configure(search={key: "mine.py:Mine", "trials": 6}, **config)


def test_the_config_knows_the_names_in_the_tables():
    assert (tuple(SAMPLERS), tuple(SCHEDULERS)) == (schema.SAMPLER_NAMES, schema.SCHEDULER_NAMES)


def test_the_interfaces_load_no_heavy_library():
    code = (
        "import sys; from tunefleet import Decision, Sampler, Scheduler; "
        "print({'ray', 'tensorflow', 'keras', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("backend", [pytest.param("ray", marks=pytest.mark.long), "keras_tuner"])
def test_the_pages_classes_work_as_written(project, backend):
    write_pages_classes(project)
    assert all(len(Path(file).read_text().splitlines()) < 25 for file in ("climb.py", "median.py"))
    project.configure(backend=backend, space=SPACE, search={"trials": 16, "max_epochs": 4})
    project.cli("run", "s.yaml", *(f"--set=search.{key}={name}" for key, name in OWN.items()))
    results = project.results()
    assert_toy_curves(results)
    assert {result.status for result in results} == {"completed", "stopped"}
    # Random draws would share no value.
    assert len({value for r in results for value in r.params.values()}) < 2 * len(results) == 32


def test_a_path_is_relative_to_the_config_or_with_set_to_the_working_directory(project):
    project.configure(search=OWN)
    Path("sub").mkdir()
    key, value = loading.parse_setting("search.sampler=a #1/My-Own.py:Climb")
    search = loading.load(Path("s.yaml").rename("sub/s.yaml"), {key: value}).search
    assert search.sampler == f"{project.folder}/a #1/My-Own.py:Climb"
    assert search.scheduler == f"{project.folder}/sub/median.py:MedianStopping"


def test_a_study_is_read_without_the_files_and_continues_where_they_are_moved(quick):
    write_pages_classes(quick)
    quick.configure(space=SPACE, search=OWN | {"trials": 10})
    quick.steps_before_kill = 25
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    Path("moved").mkdir()
    for file in ("climb.py", "median.py"):
        Path(file).rename(f"moved/{file}")
    assert tunefleet.status(quick.study)
    assert tunefleet.report(quick.study).exists()
    assert "median.py:MedianStopping" in tunefleet.suggest(quick.study)
    moved = {f"search__{key}": f"moved/{name}" for key, name in OWN.items()}
    results = quick.run(**moved).results
    assert (len(results), len(quick.ledger())) == (10, sum(result.epochs for result in results))
    with pytest.raises(tunefleet.InputError, match=r"was median\.py:MedianStopping; is now asha"):
        quick.run(search__scheduler="asha")


def test_a_sampler_that_repeats_itself_gets_conditions_and_no_repeats(quick):
    space = {"x": [1, 2, 3], "y": {"min": 1, "max": 2, "when": {"x": 3}}}
    use(quick, "sampler", ASK + "return {'x': numpy.float32(2), 'y': 1}", space=space)
    quick.run()
    points = [json.dumps(trial.params) for trial in quick.trials()]
    assert points[0] == '{"x": 2}'
    assert len(points) == len(set(points)) == 4


def test_a_scheduler_that_never_decides_still_gets_a_winner(quick):
    use(quick, "scheduler", REPORT + "return []")
    assert [result.status for result in quick.run().results] == ["completed"] + ["stopped"] * 5


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("sampler", ASK + "return {'xx': 1}", "ask: xx is not in the space; did you mean x"),
        ("sampler", ASK + "return {'x': 2}", "ask: x is 2, but the space has 0.0 to 1.0"),
        ("sampler", ASK + "return [0.5]", "ask: it returned [0.5]; return a dict"),
        ("sampler", ASK + "1 / 0", "ask: ZeroDivisionError: division by zero (mine.py, line 4)"),
        ("sampler", ASK + "return {}\n def tell(self, t): sys.exit(3)", "tell: it called sys.exit"),
        ("scheduler", REPORT + "pass", "report: it returned None; return a list"),
        ("scheduler", REPORT + "return [Decision(9, 0, True)]", "report: it decided about trial 9"),
        ("scheduler", REPORT + "return []\n def finish(self, s): return []", "finish: trial 0 wo"),
        ("scheduler", REPORT + "return []\n def cohort_size(self, c): return 0", "cohort_size: it"),
    ],
)
def test_a_bad_answer_ends_the_run_with_a_line_that_names_the_file(quick, key, source, message):
    use(quick, key, source)
    with pytest.raises(tunefleet.StudyError) as raised:
        quick.run()
    assert str(raised.value).startswith(f"search.{key}: mine.py:Mine.{message}")


@pytest.mark.long
def test_a_bad_answer_ends_real_processes_too(project, backend):
    use(project, "scheduler", REPORT + "raise KeyError(rung)", backend=backend)
    done = project.cli("run", "s.yaml", code=1)
    assert "search.scheduler: mine.py:Mine.report: KeyError: 0 (mine.py, line 4)\n" in done.err
    assert "Traceback" not in done.err
    assert project.leftovers() == []


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("sampler", None, "cannot read"),
        ("sampler", "class Mine(", "mine.py, line 3"),
        ("sampler", "class Mina: pass", "mine.py defines no Mine"),
        ("sampler", "class Mine(Scheduler): pass", "must be a subclass of tunefleet.Sampler"),
        ("scheduler", "class Mine(Scheduler): pass", "mine.py:Mine must define report"),
        ("scheduler", REPORT + "pass\n def __init__(self): pass", "Mine.__init__: TypeError"),
    ],
)
def test_a_malformed_class_is_refused_before_the_study_starts(quick, key, source, message):
    use(quick, key, source or "")
    if source is None:
        Path("mine.py").unlink()
    for command in (tunefleet.check, tunefleet.run):
        with pytest.raises(tunefleet.InputError, match=f"s.yaml: search.{key}: .*{message}"):
            command("s.yaml")
    assert not quick.study.exists()


def test_check_loads_the_class_in_another_process(project):
    use(project, "sampler", f"import os\nraise ValueError(os.getppid() == {os.getpid()})")
    with pytest.raises(tunefleet.InputError, match="ValueError: True"):
        tunefleet.check("s.yaml")
