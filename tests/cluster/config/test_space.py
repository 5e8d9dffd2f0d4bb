import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from cluster.config.space.conditions import Space
from cluster.config.space.domains import Domain, identity
from cluster.config.space.grid import Grid, branches_of
from cluster.search.samplers.coding import decode, encode
from cluster.search.samplers.random import draw
from trainables.errors import InputError
from trainables.models.table import MODELS

domain = TypeAdapter(Domain).validate_python


def points(entries, parameters=None):
    grid = Grid(branches_of(Space({k: domain(v) for k, v in entries.items()}, parameters)))
    return [grid.point(position) for position in range(grid.size)]


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ({"min": 32, "max": 128, "step": 32}, [32, 64, 96, 128]),
        ({"min": 0.0, "max": 0.3, "step": 0.1}, [0.0, 0.1, 0.2, 0.3]),
        ({"min": -0.3, "max": 0.1, "step": 0.1}, [-0.3, -0.2, -0.1, 0.0, 0.1]),
        ({"min": 1e-4, "max": 1e-2, "log": True, "points": 3}, [1e-4, 1e-3, 1e-2]),
        ({"min": 16, "max": 128, "log": True, "step": 2}, [16, 32, 64, 128]),
        ({"min": 0, "max": 10, "points": 3}, [0, 5, 10]),
        ({"min": 1, "max": 3}, [1, 2, 3]),
        ([True, 1, None, [2, 3]], [True, 1, None, [2, 3]]),
    ],
)
def test_axes_hold_the_values_that_a_person_would_write(entry, values):
    axis = domain(entry)
    assert repr([axis.at(n) for n in range(axis.size)]) == repr(values)


@st.composite
def domains(draw_from):
    scalars = st.one_of(st.booleans(), st.integers(-5, 5), st.floats(-1, 1), st.text(max_size=2))
    number = draw_from(st.sampled_from([st.integers(1, 999), st.floats(1e-6, 1e3)]))
    low, high = sorted([draw_from(number), draw_from(number)])
    log = draw_from(st.booleans())
    spacing = draw_from(st.sampled_from([{}, {"step": 2}, {"points": 4}]))
    reverse = log and draw_from(st.booleans())
    ranged = {"min": low, "max": high, "log": log, "reverse": reverse, **spacing}
    try:
        return domain(draw_from(st.one_of(st.lists(scalars, min_size=1), st.just(ranged))))
    except ValidationError:
        assume(False)


@given(domains(), st.integers(0, 100))
def test_a_drawn_value_is_in_its_domain_and_survives_optuna_and_the_store(axis, trial):
    value = draw(0, trial, "p", axis)
    assert axis.holds(value)
    again = decode(axis, encode(axis, value))
    assert type(again) is type(value)
    assert again == (pytest.approx(value) if axis.size is None else value)
    assert TypeAdapter(Domain).validate_json(axis.model_dump_json()) == axis


@given(domains(), st.floats(0, 1))
def test_the_forests_values_are_in_their_domain_and_keep_their_place(axis, unit):
    assert axis.holds(value := axis.value_at(unit))
    if axis.size is None:
        assert axis.place(value) == pytest.approx(unit, abs=1e-6)


def test_a_log_scale_gives_each_decade_its_share():
    axis = domain({"min": 1e-4, "max": 1.0, "log": True})
    assert 70 < sum(draw(0, trial, "p", axis) < 1e-3 for trial in range(400)) < 130


def test_a_grid_has_each_active_combination_once():
    found = points(
        {
            "c": {"values": [1, 2], "when": {"b": "on"}},
            "b": {"values": ["on", "off"], "when": {"a": [1, 2]}},
            "a": {"min": 0, "max": 2},
        }
    )
    expected = [{"a": 0}]
    for a in (1, 2):
        expected += [{"a": a, "b": "off"}, *({"a": a, "b": "on", "c": c} for c in (1, 2))]
    assert sorted(map(identity, found)) == sorted(map(identity, expected))


def test_a_parameter_is_absent_where_the_model_would_not_read_it():
    found = points({"momentum": [0.5, 0.9], "optimizer": ["sgd", "adam"]}, MODELS["cnn"].parameters)
    assert len(found) == 3
    assert {"optimizer": "adam"} in found
    found = points({"blocks": [1, 2], "width_1": 8, "width": [16, 32]}, MODELS["cnn"].parameters)
    assert len(found) == 3
    assert {"blocks": 1, "width_1": 8} in found


def mlp_space(entries):
    return Space({name: domain(entry) for name, entry in entries.items()}, MODELS["mlp"].parameters)


def test_nesterov_is_absent_where_momentum_is_0():
    entries = {"nesterov": [False, True], "momentum": [0.0, 0.9], "optimizer": "sgd"}
    found = [(p["momentum"], p.get("nesterov")) for p in points(entries, MODELS["mlp"].parameters)]
    assert sorted(found) == [(0.0, None), (0.9, False), (0.9, True)]


def test_muons_settings_are_absent_where_an_mlp_has_no_hidden_layer():
    entries = {"muon_scale": 2.0, "momentum": 0.5, "optimizer": "muon", "dense_layers": [0, 1]}
    found = sorted(points(entries, MODELS["mlp"].parameters), key=len)
    assert found == [{"optimizer": "muon", "dense_layers": 0}, entries | {"dense_layers": 1}]


@pytest.mark.parametrize(
    ("entries", "error"),
    [
        ({"optimizer": "sgd", "momentum": 0.0, "nesterov": True}, "nesterov: .* momentum is not 0"),
        ({"optimizer": "muon", "dense_layers": 0}, "optimizer: muon trains hidden layers"),
        ({"optimizer": ["sgd", "muon"], "dense_layers": 0, "muon_scale": 2}, "muon_scale: no"),
        ({"optimizer": ["adam", "muon"], "dense_layers": 0, "momentum": 0.5}, "momentum: no"),
    ],
)
def test_a_setting_that_would_change_no_trial_is_refused(entries, error):
    with pytest.raises(InputError, match=f"space.{error}"):
        mlp_space(entries).require_reachable()


@pytest.mark.parametrize(
    "entries",
    [
        {"optimizer": "sgd", "nesterov": True},
        {"optimizer": "sgd", "nesterov": True, "momentum": {"min": 0.0, "max": 0.9}},
        {"optimizer": "sgd", "nesterov": True, "momentum": {"min": 0.0, "max": 0.9, "step": 0.1}},
        {
            "optimizer": "sgd",
            "nesterov": [False, True],
            "momentum": {"values": [0.5, 0.9], "when": {"nesterov": True}},
        },
        {"optimizer": "muon", "muon_scale": 2.0},
        {"optimizer": "muon", "muon_scale": 2.0, "dense_layers": {"min": 0, "max": 3}},
        {"optimizer": ["muon", "adam"], "dense_layers": 0},
    ],
)
def test_a_setting_that_changes_some_trials_is_searched(entries):
    (space := mlp_space(entries)).require_reachable()
    assert (
        space.choose(lambda name: space.domains[name].representative_values()[-1]).keys()
        == entries.keys()
    )
