"""Learns a builder's space by building it with a few values for each parameter."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from cluster.config.schema import Config
from cluster.runner.choices import DOMAIN
from cluster.runner.trial import missing_metric
from cluster.space.conditions import Params
from cluster.space.domains import Domain, Range, identity
from cluster.space.grid import Branch, axis_size
from trainables.batches import EvaluationBatches, TrainingBatches
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.recipe import Built
from trainables.classifier import Classifier
from trainables.data.splits import SearchData
from trainables.engine import fresh_session
from trainables.errors import InputError
from trainables.hardware import Hardware
from trainables.parameters import APPLICATIONS
from trainables.user_code import describe

_MOST_BUILDS = 2000
_CONTEXTS_PER_SUSPECT = 30
_POINTS = 10  # for a continuous hp.Float on a grid, as in keras-tuner's GridSearch


@dataclass
class _Build:
    """What the builder did when given some values."""

    given: Params
    values: Params = field(default_factory=dict)
    domains: dict[str, Domain] = field(default_factory=dict)  # the config's, where it overrides
    declared: dict[str, Domain] = field(default_factory=dict)  # the builder's own
    in_build: set[str] = field(default_factory=set)  # and not read again in `fit`
    signature: str | None = None
    error: Exception | None = None


class Explorer:
    def __init__(self, config: Config, builder: Any, data: SearchData, files: list[Path]) -> None:
        self._config, self._builder, self._files = config, builder, files
        self._data = data.sample(max(8, 2 * len(data.shape.class_names)))
        # keras-tuner's applications take seconds to build, and have no branches or mistakes.
        self._trusted = config.model in APPLICATIONS
        self._builds: dict[str, _Build] = {}
        self._rescales = False
        self._homes: dict[str, _Build] = {}  # the first build that read each name
        queue = [self._build({})]
        while queue:
            build = queue.pop(0)
            for name in [name for name in build.domains if name not in self._homes]:
                self._homes[name] = build
                queue += [] if self._trusted else self._variants(build, name)
        self._working = [build for build in self._builds.values() if build.error is None]
        if not self._working:
            raise self._blame(self._build({}).error)
        self.declared = {
            name: home.declared.get(name, home.domains[name]) for name, home in self._homes.items()
        }

    def warnings(self) -> list[str]:
        found = []
        for name, home in self._homes.items():
            domain = home.domains[name]
            if name not in self._config.space and isinstance(domain, Range) and domain.shortfall():
                found.append(f"{name}: {domain.shortfall()}")
            if not self._trusted and name != "batch_size" and self._is_idle(name):
                found.append(
                    f"{name} changes neither the model nor its optimizer; use it or remove it"
                )
        if self._rescales:
            found.append(
                "the model rescales its input by 1/255, but images already arrive in [0, 1]"
            )
        return found

    def branches(self) -> list[Branch]:
        """The grid. The config's entries that the builder does not read join every branch."""
        ours = {name: d for name, d in self._config.space.items() if name not in self._homes}
        return [Branch(fixed=fixed, axes=axes | ours) for fixed, axes in self._branches({})]

    def rehearse(self, precision: str) -> str:
        """Train briefly. The precision is lowered only if the model works in it."""
        if self._trusted:
            return precision
        options = [precision, "float32"] if self._config.precision == "auto" else [precision]
        failure: Exception | None = None
        for option in dict.fromkeys(options):
            for build in self._working[:3]:
                try:
                    recipe = self._recipe(_Build(build.values))
                    hardware = Hardware(1, 0, option)
                    metrics = Classifier(recipe, self._data, hardware, 0, 1).train_epoch(1)
                except Exception as error:
                    failure = error
                    continue
                if self._config.objective.metric not in metrics:
                    raise InputError(missing_metric(self._config.objective.metric, metrics))
                return option
        raise self._blame(failure)

    def _branches(self, fixed: Params) -> Iterator[tuple[Params, dict[str, Domain]]]:
        base = self._build(fixed)
        axes = {name: domain for name, domain in base.domains.items() if name not in fixed}
        for name, domain in axes.items() if not self._trusted else ():
            if any(other.domains != base.domains for other in self._variants(base, name)):
                for position in range(axis_size(name, domain)):
                    yield from self._branches(fixed | {name: domain.at(position)})
                return
        yield {name: value for name, value in fixed.items() if name in base.domains}, axes

    def _is_idle(self, name: str) -> bool:
        """Whether its values gave equal models wherever they could be compared."""
        compared = False
        contexts = [build for build in self._working if name in build.in_build]
        for context in contexts[:_CONTEXTS_PER_SUSPECT]:
            variants = self._variants(context, name)
            if any(
                other.signature is None or other.signature != context.signature
                for other in variants
            ):
                return False
            compared = compared or bool(variants)
        return compared

    def _variants(self, build: _Build, name: str) -> list[_Build]:
        others = [v for v in build.domains[name].landmarks() if v != build.values[name]]
        return [self._build(build.given | {name: value}) for value in others]

    def _build(self, given: Params) -> _Build:
        if (key := identity(given)) in self._builds:
            return self._builds[key]
        if len(self._builds) >= _MOST_BUILDS:
            raise InputError(
                f"model: {_MOST_BUILDS:,} builds did not reach all its branches; fix some in space"
            )
        build = self._builds[key] = _Build(given)
        fresh_session("float32", 0)
        try:
            recipe = self._recipe(build)
            model, encoding = recipe.build(self._data.shape)
        except Exception as error:
            build.error = error
            return build
        build.in_build, build.signature = set(build.values), _signature(model)
        self._rescales |= any(getattr(layer, "scale", 0) == 1 / 255 for layer in model.layers)
        if recipe.override:
            recipe.override.dry = True
            recipe.hp.read.clear()
            train = TrainingBatches(self._data, encoding, recipe.values, 0, 1)
            validation = EvaluationBatches(self._data.validation, encoding)
            try:
                recipe.override.fit(model, train, validation, recipe.values["batch_size"])
            except InputError as error:
                raise self._blame(error) from error
            except Exception:  # the override may read the history, which a dry fit lacks
                pass
            build.in_build -= recipe.hp.read
        return build

    def _recipe(self, build: _Build) -> Built:
        space = self._config.space

        def choose(name: str, declaration: dict[str, Any] | None, default: Any) -> Any:
            if declaration is not None:
                build.declared[name] = self._gridded(DOMAIN.validate_python(declaration))
            domain = build.domains[name] = space.get(name) or build.declared[name]
            wanted = build.given.get(name, default)
            build.values[name] = wanted if domain.holds(wanted) else domain.landmarks()[0]
            return build.values[name]

        hp = AskingHyperParameters(choose, space)
        return Built(self._builder, hp, {}, self._config.objective.metric)

    def _gridded(self, domain: Domain) -> Domain:
        if self._config.search.sampler == "grid" and domain.size is None:
            return domain.model_copy(update={"points": _POINTS})
        return domain

    def _blame(self, error: Exception | None) -> InputError:
        return InputError(f"model: {describe(error or Exception(), self._files)}")


def _signature(model: keras.Model) -> str | None:
    """Equal for equal models. None where Keras's configs may not tell the whole story."""

    def is_described(layer: keras.Layer) -> bool:
        ours = type(layer).__module__.startswith("keras.")
        return ours and all(map(is_described, getattr(layer, "layers", [])))

    with suppress(Exception):
        described = json.dumps(keras.saving.serialize_keras_object(model), sort_keys=True)
        if is_described(model) and '"function"' not in described:
            return re.sub(r'"shared_object_id": \d+', "", described)
    return None
