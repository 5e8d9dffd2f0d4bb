import codecs
from pathlib import Path
from types import SimpleNamespace

import pytest

from cluster import study
from cluster.config.loading import load, parse_setting
from cluster.study import InputError
from scripts.parameter_tables import page
from tests.support import ROOT, save_backbone, write_digits

CLEAN = """\
name: demo
data: {dataset: digits}
model: cnn
space:
  learning_rate: {min: 0.0001, max: 0.01, log: true}
  optimizer: [sgd, adam]
search: {trials: 1000, scheduler: asha_promotion, time_limit: 5400}
"""


def loaded(content, *settings):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(Path("c.yaml"), dict(map(parse_setting, settings)))


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("adam", "Adam").replace("sgd", "SGD").replace("cnn", "CNN"),
        CLEAN.replace("true", "True").replace("digits", "Digits"),
        CLEAN.replace("1000", "1e3").replace("asha_promotion", "ASHA-promotion"),
        CLEAN.replace("5400", "1h30m"),
        CLEAN.replace("5400", "90 minutes"),
        "---\n" + CLEAN + "resources:\n",
    ],
)
def test_a_config_as_people_type_it_equals_the_clean_one(project, typed):
    assert loaded(typed) == loaded(CLEAN)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("space.cutout=[2, 9]", "space.cutout: 9 is larger than the 8x8 images"),
        ("space.learning_rate.min=0.1", "space.learning_rate: min (0.1) is above max (0.01)"),
        ("space.dropuot=0.1", "space.dropuot: cnn has no such parameter; did you mean dropout?"),
        ("serach.trials=1", "serach: no such key; did you mean search?"),
        ("search.sampler=baysian", "search.sampler: baysian is not known; did you mean bayesian?"),
        ("search.trials=0", "search.trials: got 0, but it should be greater than or equal to 1"),
        ("search.trials=true", "search.trials: got True, but it should be a whole number"),
        ("search.min_epochs=10", "search: min_epochs (10) is above max_epochs (9)"),
        ("search.time_limit=soon", "search.time_limit: soon is not a duration"),
        ("space.width={min:1, max: 2}", "space.width.min:1: no such key; put a space after"),
        ("space.width={min: a, max: 2}", "space.width.min: got 'a', but it should be a number"),
        ("space.width=[]", "space.width: the list is empty"),
        ("space.width=[8, 8]", "space.width: 8 is listed twice"),
        ("space.width=1.5", "space.width: got 1.5, but it must be a whole number, at least 1"),
        ("space.flip=yes", "space.flip: got 'yes', but it must be true or false"),
        ("space.dropout={min: 0, max: 0.5, log: true}", "a log scale needs min above 0"),
        ("space.optimizer=[adam, Adam]", 'space.optimizer: "adam" is listed twice'),
        ("space.muon_scale=3", "no trial would use it, since it is read only when optimizer is"),
        ("space.width_4=8", "space.width_4: no trial would use it"),
        ("space.units={values: [8], when: {optimizer: muon}}", "optimizer is never muon"),
        ("space.units={values: [8], when: {optimiser: sgd}}", "did you mean optimizer?"),
        ("space.units={values: [8], when: {units: 8}}", "the conditions form a circle"),
        ("search.sampler=grid", "space.learning_rate: a grid needs separate values"),
        ("search.initial=[{learning_rate: 1}]", "search.initial.0.learning_rate: 1 is outside"),
        (
            "objective=val_recall",
            "cnn does not report val_recall; choose from loss, accuracy, val_loss, val_accuracy",
        ),
        ("objective=quality", "objective: is a higher quality better?"),
        ("model=fastcnn", "model: fastcnn is not known; did you mean fast_cnn?"),
        ("model=missing.py:build", "model: cannot read"),
        ("trainable=toy.py:Toy", "give one of model"),
        ("data=null", "data: a model needs images"),
        ("data.path=nowhere", "nowhere does not exist"),
        ("data.limit=12", "raise data.limit from 12"),
        ("name=../escape", "cannot name the study's folder"),
        ("name=..", "cannot name the study's folder"),
        ("storage=toy.py", "is a file, not a folder"),
        ("resources.cpus=9999", "a trial needs cpus: 9999 and gpus: 0 on one machine"),
        ("resources.gpus=1", "CPUs and 0 NVIDIA GPUs"),
        ("resources.gpus=1.5", "resources.gpus: got 1.5; give 0, a fraction"),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_changes_nothing(project, setting, message):
    loaded(CLEAN)
    with pytest.raises(InputError) as refusal:
        study.run("c.yaml", dict([parse_setting(setting)]))
    assert str(refusal.value).startswith("c.yaml: ")
    assert message in str(refusal.value)
    assert not Path("runs").exists()


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "model: cnn\n", "line 8: model is given twice"),
        (CLEAN.replace("  opt", "\topt"), "indent with spaces"),
        (CLEAN.replace("demo", "démo").encode("latin-1"), "save the file as UTF-8"),
        (CLEAN.replace("0.01", ".inf"), "line 5: .inf is not a finite number"),
        ("", "expected keys such as name and model"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (CLEAN + "#" * 70_000, "over the limit of 64 KiB"),
        ("a: " + "[" * 5000, "nested over the limit of 20 levels"),
        (BOMB, "aliases expand past the limit"),
        ("a: &a [*a]", "aliases expand past the limit"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(project, content, message):
    with pytest.raises(InputError, match=message):
        loaded(content)


def test_files_are_found_beside_the_config_and_settings_beside_the_user(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    path = project.folder / "elsewhere/c.yaml"
    path.parent.mkdir()
    path.write_text("name: 2027-01-02\nmodel: m.py:build\ndata: {path: my images}\nstorage: out")
    config = load(path, {})
    assert config.code == (str(path.parent / "m.py"), "build")
    assert config.data.path == str(path.parent / "my images")
    assert config.location == str(project.folder / "out/2027-01-02")
    config = load(path, dict(map(parse_setting, ["data.path=a: b #1", "storage=~/runs"])))
    assert config.data.path == str(project.folder / "a: b #1")
    assert config.storage == str(project.folder / "home/runs")


def test_an_accent_names_one_folder_however_it_is_composed(project):
    assert loaded(CLEAN, "name=Ne\u0301").name == "N\u00e9"


def test_a_loss_is_minimised_unless_the_config_says_otherwise(project):
    assert loaded(CLEAN, "objective.metric=val_loss").objective.mode == "min"


def test_a_declared_float_is_not_made_whole_by_its_bounds(project):
    assert loaded(CLEAN, "space.weight_decay={min: 0, max: 1}").space["weight_decay"].size is None


def test_setting_a_key_to_null_removes_it(project):
    assert loaded(CLEAN, "search.sampler=null", "search.trials=null").search.sampler == "forest"
    assert list(loaded(CLEAN, "space.optimizer=null").space) == ["learning_rate"]


def test_a_folder_of_other_files_is_not_taken_for_a_study(project):
    loaded(CLEAN)
    Path("runs/demo").mkdir(parents=True)
    Path("runs/demo/notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        study.run("c.yaml")


def test_a_huge_grid_needs_a_cap_and_is_then_not_expanded(quick):
    axes = {f"p{n}": {"min": 1, "max": 1000} for n in range(12)}
    quick.configure(space={"x": [0.5], **axes}, search={"sampler": "grid", "max_epochs": 1})
    with pytest.raises(InputError, match=r"1.00e\+36 points, over the limit"):
        quick.run()
    assert len(quick.run(search__trials=3).results) == 3


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("configs/*.yaml"))])
def test_each_shipped_config_can_be_written_and_checks(project, name):
    settings = {}
    if name == "photos":  # which needs the user's photos, and would download its backbone
        write_digits(project.folder / "photos")
        save_backbone(project.folder / "net.keras")
        settings = {"space.backbone": "net.keras", "data.image_size": 8, "data.test": None}
    assert study.check(study.init(name), settings).epochs > 0


def test_init_keeps_a_file_that_the_user_has_edited(project):
    Path("quickstart.yaml").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        study.init("quickstart")
    assert Path("quickstart.yaml").read_text() == "mine"


def test_the_parameter_page_is_current():
    assert (ROOT / "docs/parameters.md").read_text() == page()


def test_windows_is_refused_with_the_remedy(project, monkeypatch):
    project.configure()
    monkeypatch.setattr("cluster.study.planning.plan.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="WSL"):
        study.check("s.yaml")
