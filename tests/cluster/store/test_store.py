import errno
import json
import os
import shutil
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from cluster import study
from cluster.search.schedulers import forecast, halving
from cluster.store import claim, files, outages, proof
from cluster.store.attempts import Attempt, SupersededError
from cluster.store.directory import Store
from cluster.store.records import Heartbeat
from cluster.study import InputError, StudyError
from tests.support import ROOT, KilledError, assert_toy_curves
from trainables.credentials import redact
from tunefleet.cli import text

ONE = {"space": {"x": 0.5}, "search": {"scheduler": "none", "max_epochs": 5}}


def killed_after(project, steps, **config):
    project.configure(**config)
    project.steps_before_kill = steps
    with pytest.raises(KilledError):
        project.run()
    project.steps_before_kill = None
    return Store(str(project.study))


def test_a_writer_given_up_for_dead_cannot_change_its_successors_trial(quick):
    store = killed_after(quick, 2, **ONE)
    zombie = Attempt.take_over(store, 1, 0)
    finished = quick.run().results
    with pytest.raises(SupersededError):
        zombie.begin(lambda trial: trial.but(status="failed"))
    zombie.commit(zombie.trial.but(status="failed"))
    with pytest.raises(SupersededError):
        Attempt.take_over(store, 1, 0)
    assert quick.results() == finished


def test_an_epoch_committed_during_a_takeover_is_kept(quick):
    store = killed_after(quick, 1, **ONE)
    (old := Attempt.take_over(store, 1, 0)).begin(lambda trial: trial)
    new = Attempt.take_over(store, 2, 0)
    old.commit(old.trial.but(epochs=old.trial.epochs * 2))
    new.begin(lambda trial: trial.but(status="paused"))
    assert len(store.trial(0, since=1).epochs) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: None,
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"1.5", b"7.5"),
    ],
    ids=["deleted", "empty", "cut", "altered"],
)
def test_a_damaged_checkpoint_is_rebuilt_and_the_recorded_epochs_stand(quick, damage):
    killed_after(quick, 3, **ONE)
    before, (path,) = quick.trials()[0].epochs, quick.checkpoints()
    content = damage(path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    assert_toy_curves(quick.run().results)
    assert quick.trials()[0].epochs[:3] == before
    assert quick.repeats() == 3


def test_a_damaged_checkpoint_falls_back_to_the_best_epochs(quick):
    killed_after(quick, 3, **ONE, objective={"mode": "min"})
    quick.checkpoints()[-1].write_bytes(b"rubbish")
    assert_toy_curves(quick.run().results)
    assert quick.repeats() == 2


@pytest.mark.parametrize(
    ("scheduler", "paused"),
    [
        ("asha", 0),
        ("asha_promotion", 2 * halving.MOST_WAITING),
        ("forecast", forecast.MOST_WAITING + 1),
    ],
)
def test_only_the_leaders_keep_a_checkpoint_and_any_rank_still_exports(
    quick, monkeypatch, scheduler, paused
):
    quick.configure(search={"scheduler": scheduler, "trials": 60, "keep_checkpoints": 3})
    most, write = [], files.replace_file

    def watched(path, content):
        write(path, content)
        most.append(len(quick.checkpoints()))

    monkeypatch.setattr(files, "replace_file", watched)
    results = quick.run().results
    assert max(most) <= 3 + paused + 2 + 2  # the leaders, two workers, and two being replaced
    assert {int(path.name[:5]) for path in quick.checkpoints()} == {r.trial for r in results[:3]}
    for rank in (1, 25):
        study.export("runs/s", f"out{rank}", rank)
        assert float((quick.folder / f"out{rank}/total").read_text()) == results[rank - 1].score
    with pytest.raises(InputError, match="none is ever replaced"):
        study.export("runs/s", "out1")


def failing_writes(monkeypatch, fails, number):
    calls, sync = [], os.fsync

    def flaky(descriptor):
        calls.append(descriptor)
        if fails(len(calls)):
            raise OSError(number, os.strerror(number))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", flaky)
    monkeypatch.setattr(outages, "_WAITS", (0, 0))


def test_brief_storage_errors_are_retried(quick, monkeypatch):
    quick.configure(**ONE)
    failing_writes(monkeypatch, lambda call: call % 3, errno.EIO)
    assert quick.run().results[0].epochs == 5
    assert quick.repeats() == 0


@pytest.mark.parametrize("room", range(1, 15, 2))
def test_a_full_disk_stops_the_study_which_then_continues(quick, monkeypatch, room):
    quick.configure(**ONE)
    with monkeypatch.context() as patch:
        failing_writes(patch, lambda call: call > room, errno.ENOSPC)
        with pytest.raises(StudyError, match="No space left on device"):
            quick.run()
    results = quick.run().results
    assert (results[0].status, results[0].epochs) == ("completed", 5)
    assert_toy_curves(results)
    assert quick.repeats() <= 1
    assert len(quick.checkpoints()) == 1


def test_another_hosts_claim_holds_while_its_pulse_beats_and_then_clears(quick, monkeypatch):
    store = killed_after(quick, 1, **ONE)
    store.add_run(store.run(1).model_copy(update={"host": "far-away"}), {})
    store.set_heartbeat(1, Heartbeat(seen=time.time()))
    monkeypatch.setattr(claim, "LEASE_SECONDS", 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: store.set_heartbeat(1, Heartbeat(seen=time.time())))
        with pytest.raises(StudyError, match=r"already being run by process \d+ on far-away"):
            quick.run()
    assert quick.run().results[0].epochs == 5


def test_credentials_are_removed_from_text(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalr/K7MDENG+x")
    text = (
        "at s3://AKIA:se/cr+et@bucket/a, s3://bucket/me@home and http://host:80/a: wJalr/K7MDENG+x"
    )
    assert redact(text) == "at s3://bucket/a, s3://bucket/me@home and http://host:80/a: ***"


def test_no_error_holds_a_login():
    error = StudyError("cannot list s3://me:p@ss@bucket/a?region=x and abfs://c/a?sig=SECRET&sv=1")
    assert str(error) == "cannot list s3://bucket/a?region=x and abfs://c/a?sv=1"


def test_a_study_in_format_1_opens_whole_and_continues(quick):
    shutil.copytree(ROOT / "tests/stored/format-1/toy", quick.study)
    expected = json.loads((ROOT / "tests/stored/format-1/toy.json").read_text())
    expected = [row | {"spread": None} for row in expected]
    assert [vars(result) for result in quick.results()] == expected
    run = Store(str(quick.study)).require_run()
    (quick.folder / "toy.py").write_bytes(Store(str(quick.study)).source(run)["toy.py"])
    quick.configure(search={"scheduler": "hyperband", "trials": 9, "max_epochs": 3})
    results = quick.run().results
    assert len(results) == 9
    assert all(old in [vars(result) for result in results] for old in expected)


def test_a_later_format_is_refused(quick):
    quick.study.mkdir(parents=True)
    (quick.study / "study.json").write_text('{"format": 4}')
    with pytest.raises(InputError, match="has format 4"):
        quick.results()


def test_a_copy_of_the_study_is_not_taken_for_shared_storage(quick):
    store = killed_after(quick, 1, **ONE)
    proof.offer(store, "near")
    proof.require(store, "near")
    proof.offer(Store(str(shutil.copytree(quick.study, quick.folder / "copy"))), "far")
    with pytest.raises(StudyError, match=f"node far cannot see {quick.study}"):
        proof.require(store, "far")


def test_status_tells_a_live_study_from_a_silent_or_an_ended_one(quick, monkeypatch):
    store = killed_after(quick, 2, **ONE)
    assert study.status("runs/s").state == "interrupted"
    Attempt.take_over(store, 1, 0).begin(lambda trial: trial.but(status="running", worker="far:7"))
    store.set_heartbeat(1, Heartbeat(seen=time.time()))
    live = study.status("runs/s")
    assert (live.state, live.workers["far:7"].epochs, live.results[0].score) == ("running", 2, 1)
    assert live.seconds_left > 0
    assert not live.overlong
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 90)
        store.set_heartbeat(1, Heartbeat(seen=time.time()))
        shown = text.status(study.status("runs/s"))
    assert "epoch 3, for 1:30 so far; it may have hung" in shown
    assert "time left" not in shown
    store.set_heartbeat(1, Heartbeat(seen=time.time() - 60))
    assert (study.status("runs/s").state, study.status("runs/s").workers) == ("silent", {})


def test_a_record_that_arrives_cut_short_is_read_again_and_a_damaged_one_is_named(quick):
    store = killed_after(quick, 2, **ONE)
    read, cuts = store.files.read, iter([-1, -1])
    store.files.read = lambda name: read(name)[: next(cuts, None)]
    assert len(store.trial(0, since=1).epochs) == 2
    max(quick.study.glob("trials/*/*.json")).write_text("{")
    with pytest.raises(StudyError, match=r"trials/00000/\S+ in .* is damaged"):
        quick.results()


@pytest.mark.parametrize(
    "emptied",
    [
        "study.json",
        "runs/0001.pulse.json",
        "runs/0002.json",
        "trials/00000/000001-000009-abcdef.json",
        "trials/00001/000001-000000-abcdef.json",
    ],
)
def test_a_study_with_an_upload_that_was_left_empty_opens_and_continues(quick, emptied):
    killed_after(quick, 3, **ONE)
    (quick.study / emptied).parent.mkdir(exist_ok=True)
    (quick.study / emptied).write_bytes(b"")
    assert [result.epochs for result in quick.results()] == [3]
    assert_toy_curves(results := quick.run().results)
    assert (results[0].status, quick.repeats()) == ("completed", 0)


def test_an_outage_is_waited_out_and_told_once(quick, monkeypatch):
    quick.configure(**ONE)
    failing_writes(monkeypatch, lambda call: 6 < call < 40, errno.EIO)
    assert quick.run().results[0].epochs == 5
    assert quick.repeats() == 0
    told = []
    failing_writes(monkeypatch, lambda call: call < 40, errno.ESTALE)
    Store(str(quick.study), told.append).files.write("late", b"")
    assert [line.partition(" (")[0] for line in told] == [
        "the storage does not answer",
        "the storage answers again",
    ]


def test_only_a_running_study_waits_and_not_for_ever(tmp_path, monkeypatch):
    failing_writes(monkeypatch, lambda call: True, errno.EIO)
    with pytest.raises(StudyError, match="Input/output error"):
        Store(str(tmp_path)).files.write("a", b"")
    monkeypatch.setattr(outages, "OUTAGE_MINUTES", 0.001)
    with pytest.raises(StudyError, match="Input/output error"):
        Store(str(tmp_path), print).files.write("a", b"")


def test_a_finished_study_needs_no_write_to_give_its_result(quick, monkeypatch):
    quick.configure(**ONE)
    first = quick.run()

    def read_only(*args, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(claim.FileLock, "acquire", read_only)
    monkeypatch.setattr(files, "replace_file", read_only)
    assert quick.run().results == first.results


@pytest.mark.parametrize(("kind", "waits"), [("nfs4", True), ("ext4", False)])
def test_on_nfs_a_study_that_was_not_found_is_looked_for_again(tmp_path, monkeypatch, kind, waits):
    store = Store(str(tmp_path / "s"))
    mounts = [SimpleNamespace(fstype=kind, mountpoint=str(tmp_path))]
    monkeypatch.setattr(proof.psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(
        proof, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: store.create())
    )
    with nullcontext() if waits else pytest.raises(StudyError, match="cannot see"):
        proof.offer(store, "a node")
    assert bool(store.files.names("proofs")) == waits
