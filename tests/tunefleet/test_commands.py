import os
import pty
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress

import pytest

from cluster import study
from tests.support import DIGITS, ROOT
from tunefleet.cli import text


def test_the_quickstart_works_from_a_wheel_outside_the_checkout(project):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project.folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = project.folder / "site"
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-e", *project.folder.glob("*.whl"), site], check=True
    )
    env = {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import cluster; print(cluster.__file__)"]
    assert str(site) in subprocess.check_output(where, env=os.environ | env, text=True)
    project.cli("init", "quickstart", **env)
    done = project.cli("run", "quickstart.yaml", **env)
    assert project.results("quickstart")[0].score >= 0.97
    assert not re.search("tensorflow|oneDNN|WARNING|INFO", done.out + done.err)


def test_the_api_and_the_commands_load_neither_ray_nor_tensorflow():
    code = (
        "import sys, tunefleet.cli.commands; assert 'pydantic' not in sys.modules; "
        "import cluster.study; "
        "print({'ray', 'tensorflow', 'keras', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_bad_input_gets_one_line_and_exit_code_2(project):
    project.configure(space={"x": {"min": 2, "max": 1}})
    done = project.cli("run", "s.yaml", code=2)
    assert (done.out, done.err) == ("", "s.yaml: space.x: min (2) is above max (1)\n")
    assert "is not a study" in project.cli("results", "nowhere", code=2).err


def test_check_prints_the_space_the_rungs_and_the_epochs(project):
    project.configure(search={"scheduler": "hyperband", "trials": 17})
    shown = project.cli("check", "s.yaml").out
    assert re.search(r"rungs +after epoch 1, 3; survivors train to 9", shown)
    assert re.search(r"epochs +about 75 planned", shown)
    assert re.search(r"x +0.0 to 1.0", shown)
    assert not project.study.exists()


def test_a_terminal_gets_a_live_table_even_beside_files_named_like_our_modules(project):
    (project.folder / "toy.py").rename(project.folder / "trainables.py")
    (project.folder / "cluster.py").write_text("raise SystemExit('not this one')")
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.1, "note": ["[bold]a", "\x1b[2Jb"]}
    project.configure(trainable="trainables.py:Toy", space=space, search={"trials": 6})
    screen, terminal = pty.openpty()
    command = [f"{sysconfig.get_path('scripts')}/tunefleet", "run", "s.yaml"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env)
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert re.search(rb"\d of 6 trials ended, \S+ elapsed, about \S+ left", shown)
    assert b"running" in shown
    assert b"[bold]a" in shown
    assert b"\x1b[2J" not in shown


def test_the_export_command_survives_a_shell():
    assert text.command("export", "my runs/$x") == "tunefleet export 'my runs/$x'"


def write_examples(page, folder):
    """A block that opens with a file's name in a comment is that file."""
    for name, body in re.findall(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", page, re.S):
        (folder / name).write_text(body)


@pytest.mark.long
def test_the_keras_tuner_page_works_as_written(project):
    page = (ROOT / "docs/keras-tuner.md").read_text()
    write_examples(page, project.folder)
    commands = re.findall(r"^tunefleet ((?:check|run|results|export) .*)", page, re.M)
    assert len(commands) == 4
    for command in commands:
        project.cli(*command.split())
    assert project.results("mlp")[0].score > 0.9
    assert (project.folder / "mlp.keras").exists()


def test_the_trainable_page_works_as_written(quick):
    write_examples((ROOT / "docs/trainables.md").read_text(), quick.folder)
    assert study.run("linear.yaml").results[0].score > 0.85


def test_a_terminal_that_lacks_a_letter_shows_its_escape_and_data_stays_whole(quick):
    quick.configure(space={"x": 0.5, "word": ["猫"]}, search={"max_epochs": 1})
    quick.run()
    latin = {"PYTHONIOENCODING": "latin-1"}
    assert "\\u732b" in quick.cli("check", "s.yaml", **latin).out
    assert "猫" in quick.cli("results", "runs/s", "--format", "csv", **latin).out


def test_a_name_that_the_locale_cannot_spell_is_refused_with_the_remedy(project, tmp_path):
    project.configure(**DIGITS, model="mlp", space={}, name="caf\u00e9", storage=str(tmp_path))
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "set LC_ALL=C.UTF-8" in project.cli("check", "s.yaml", code=2, **ascii_only).err
