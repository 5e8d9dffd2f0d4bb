"""Quoted numbers, and characters pasted from a web page or Word."""

import re
from pathlib import Path

import pytest

from cluster.config import unquoting, writing
from cluster.config.loading import load, parse_setting
from cluster.config.space.domains import Choice, Range
from tests.support import DIGITS
from trainables.errors import InputError

BUILT_IN = """\
name: demo
seed: <7>
fast_path: <false>
data: {dataset: digits, validation: <0.2>, limit: <600>, image_size: [<16>, <8>]}
model: cnn
space:
  learning_rate: {min: <1e-4>, max: <1e-2>, log: <true>, points: <3>}
  width: {min: <16>, max: <64>, step: <16>}
  batch_size: [<32>, <64>]
  flip: <true>
  dropout: {values: [<0.1>, <.5>], when: {batch_size: <32>, flip: <True>}}
search: {trials: <8>, time_limit: <90>, initial: [{width: <16>, flip: <true>}]}
resources: {gpus: <0.5>, workers: <2>}
"""
OWN = """\
name: demo
trainable: toy.py:Toy
space:
  depth: {min: 1, max: 3}  # how deep
  kind: [plain, wide]
  rate: 0.5
storage: runs
"""


def loaded(content, *settings):
    Path("c.yaml").write_text(content, encoding="utf-8")
    return load(Path("c.yaml"), dict(map(parse_setting, settings)))


pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_quoted_number_or_boolean_equals_the_bare_one(quote):
    bare = loaded(re.sub("[<>]", "", BUILT_IN))
    assert loaded(re.sub("[<>]", quote, BUILT_IN)).model_dump_json() == bare.model_dump_json()


def test_a_setting_may_be_quoted_too():
    config = loaded(re.sub("[<>]", "", BUILT_IN), "search.trials='3'", 'space.l2="1e-3"')
    assert (config.search.trials, config.space["l2"].values) == (3, [1e-3])


@pytest.mark.parametrize("text", ["nan", "inf", "-Infinity", "1e999", "1,000", ""])
@pytest.mark.parametrize("key", ["data.validation", "space.l2", "space.width.max"])
def test_quoted_text_that_is_no_finite_number_is_refused(key, text):
    with pytest.raises(InputError, match=f"{key}: got '{text}'"):
        loaded(re.sub("[<>]", "", BUILT_IN), f"{key}='{text}'")


def test_where_text_fits_too_it_stays_text():
    config = loaded(
        OWN.replace("demo", "'16'"),
        "space.kind=['18', 'true']",
        "space.rate={value: '0.5', when: {depth: '2', kind: '18'}}",
        "search.initial=[{depth: '2', kind: '18'}]",
    )
    assert (config.name, config.space["kind"].values) == ("16", ["18", "true"])
    assert config.space["rate"] == Choice(values=["0.5"], when={"depth": [2], "kind": ["18"]})
    assert config.search.initial == [{"depth": 2, "kind": "18"}]


def test_a_builders_choices_take_the_kind_that_it_declares():
    space = {"units": ["16", "32"], "depth": ["18"], "bias": "false", "shift": "2", "own": "1"}
    keys = {"name": "s", "model": "m.py:build", "data": {"dataset": "digits"}, "space": space}
    declared = {
        "units": Range(min=8, max=64),
        "depth": Choice(values=["18", "34"]),
        "bias": Choice(values=[False, True]),
    }
    config = unquoting.for_builder(load(keys, {"search.initial": [{"units": "16"}]}), declared)
    expected = {"units": [16, 32], "depth": "18", "bias": False, "shift": 2, "own": "1"}
    assert (writing.plain(config)["space"], config.search.initial) == (expected, [{"units": 16}])


@pytest.mark.parametrize("odd", ["\u00a0", "\u202f", "\u200b"])
def test_a_pasted_space_anywhere_is_harmless_or_named_with_its_line(odd):
    clean = loaded(OWN)
    for found in re.finditer("[ \n]", OWN):
        at = found.start()
        typed = OWN[:at] + odd + OWN[at + (found[0] == " ") :]
        if "#" in OWN[:at].rpartition("\n")[2]:
            assert loaded(typed) == clean
            continue
        line = OWN.count("\n", 0, at) + 1
        with pytest.raises(InputError, match=rf"^line {line}: .*U\+{ord(odd):04X}"):
            loaded(typed)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("wide", "\u201cwide\u201d", "line 5: a curly quote"),
        ("0.5", "\u20180.5\u2019", "line 6: a curly quote"),
        ("demo", '"demo\u201d', "line 1: a curly quote"),
        ("rate", "\u201crate\u201d", "line 6: a curly quote"),
        ("name: demo", "```yaml\nname: demo", "line 1: .* delete any lines of ```"),
        ("wide", "wi\u00adde", "line 5: it has an invisible character"),
        ("demo", "my\u00a0demo", "line 1: a non-breaking space"),
        ("max: 3", "max: 3\u00a0000", "line 4: a non-breaking space"),
    ],
)
def test_a_pasted_character_in_a_word_is_named_with_its_line(before, after, message):
    with pytest.raises(InputError, match=message):
        loaded(OWN.replace(before, after))


@pytest.mark.parametrize("folder", ["my\u00a0photos", "photos\u00a0", "\u201cBob\u2019s\u201d"])
def test_a_real_path_keeps_its_odd_characters_even_when_written_again(folder):
    Path(folder).mkdir()
    config = loaded(f"{OWN}data: {{path: {folder}}}")
    assert Path(config.data.path).name == folder
    assert loaded(OWN, f"data.path={folder}") == config
    Path(folder).rmdir()
    assert loaded(writing.dump(writing.plain(config))) == config


def test_a_path_that_exists_only_with_a_plain_space_is_refused():
    Path("my photos").mkdir()
    with pytest.raises(InputError, match="line 8: a non-breaking space"):
        loaded(OWN + "data: {path: my\u00a0photos}")


@pytest.mark.parametrize("setting", ["storage=\u201cout\u201d", "space.kind=[a,\u00a0b]"])
def test_a_pasted_setting_is_refused(setting):
    with pytest.raises(InputError, match=r"--set .*U\+"):
        parse_setting(setting)


QUOTED_BUILDER = """
import keras

def build(hp):
    head = keras.layers.Dense(10, use_bias=hp.Boolean("bias"))
    assert hp.get("bias") is False
    hidden = keras.layers.Dense(hp.Int("units", 2, 8))
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), hidden, head])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model
"""


def test_a_builder_gets_the_number_that_was_quoted(quick):
    Path("quoted.py").write_text(QUOTED_BUILDER)
    space = {"units": "4", "bias": "false", "batch_size": "64"}
    search = {"trials": 1, "max_epochs": 1}
    quick.configure(**DIGITS, model="quoted.py:build", space=space, search=search)
    for _ in range(2):  # the second continues the study, so the space must compare as the same
        assert quick.run().results[0].params == {"units": 4, "bias": False, "batch_size": 64}
