"""Learns a builder's space by building it with a few values for each parameter."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from cluster.config.schema import Config, Objective
from cluster.config.space.conditions import Params
from cluster.config.space.domains import Domain, Range, identity
from cluster.config.space.grid import Branch, axis_size
from cluster.worker.tasks.choices import DOMAIN
from trainables.builders.dry_fit import DryFit, dry_fit
from trainables.builders.hyperparameters import AskingHyperParameters
from trainables.builders.importing import ImportedBuilder
from trainables.builders.recipe import BuilderRecipe
from trainables.builders.traits import BuilderTraits
from trainables.data.splits import SearchData
from trainables.errors import InputError, SettingError
from trainables.fast_path.optimizer_internals import unwrapped
from trainables.training.engine import fresh_session
from trainables.training.hidden_state import own_code
from trainables.user_code import describe

_MOST_BUILDS = 2000
_CONTEXTS_PER_SUSPECT = 30
_POINTS = 10  # for a continuous hp.Float on a grid, as in keras-tuner's GridSearch


@dataclass
class Build:
    """What the builder did when given some values."""

    given: Params
    values: Params = field(default_factory=dict)
    domains: dict[str, Domain] = field(default_factory=dict)  # the config's, where it overrides
    declared: dict[str, Domain] = field(default_factory=dict)  # the builder's own
    in_build: set[str] = field(default_factory=set)  # and not read again in `fit`
    signature: str | None = None
    error: BaseException | None = None
    normalization: str = "unit"
    own_code: frozenset[str] = frozenset()  # the kinds of its parts that are not Keras's
    has_schedule: bool = False
    has_heads: bool = False
    fit: DryFit = field(default_factory=DryFit)


class Explorer:
    def __init__(
        self,
        config: Config,
        builder: ImportedBuilder,
        data: SearchData,
        files: list[Path],
        traits: BuilderTraits,
        is_trusted: bool,
    ) -> None:
        self._config, self._builder, self.files, self.traits = config, builder, files, traits
        self._hypermodel = builder.for_training()
        self.overrides_fit = builder.overrides_fit
        self.sample = data.sample(
            max(64 if self.overrides_fit else 8, 2 * len(data.shape.class_names))
        )
        self._trusted = is_trusted  # to have no branches or mistakes
        self._builds: dict[str, Build] = {}
        self._homes: dict[str, Build] = {}  # the first build that read each name
        queue = [self._build({})]
        while queue:
            build = queue.pop(0)
            for name in [name for name in build.domains if name not in self._homes]:
                self._homes[name] = build
                queue += [] if self._trusted else self._variants(build, name)
        self.working = [build for build in self._builds.values() if build.error is None]
        if not self.working:
            raise self.blame(self._build({}).error)
        self.declared = {
            name: home.declared.get(name, home.domains[name]) for name, home in self._homes.items()
        }
        self.normalizations = sorted({build.normalization for build in self.working})
        self.has_schedule = any(build.has_schedule for build in self.working)
        self.has_heads = any(build.has_heads for build in self.working)
        self.most_epochs = max(build.fit.epochs for build in self.working)
        # As with a penalty for large models, which the one model that is rehearsed may not show.
        returns = {build.fit.returns_a_metric for build in self.working}
        self.sometimes_alters_metric = returns >= {True, False}
        self.needs_one_call = any(build.fit.needs_one_call for build in self.working)

    def with_own_code(self, first: Build, most: int) -> list[Build]:
        """One build for each set of the user's own layers and the like."""
        kinds: dict[frozenset[str], Build] = {}
        for build in (first, *self.working):
            if build.own_code or self.overrides_fit:
                kinds.setdefault(build.own_code, build)
        return list(kinds.values())[:most]

    def recipe(
        self, build: Build, traits: BuilderTraits, objective: Objective, loop: Params
    ) -> BuilderRecipe:
        """For training, so from a fresh import."""
        return self._recipe(Build(build.values), self._builder.fresh(), traits, objective, loop)

    def warnings(self) -> list[str]:
        found = []
        for name, home in self._homes.items():
            domain = home.domains[name]
            if (
                name not in self._config.space
                and isinstance(domain, Range)
                and domain.unreached_bound()
            ):
                found.append(f"{name}: {domain.unreached_bound()}")
            if not self._trusted and name != "batch_size" and self._is_idle(name):
                found.append(
                    f"{name} changes neither the model nor its optimizer; use it or remove it"
                )
        return found

    def branches(self) -> list[Branch]:
        """The grid. The config's entries that the builder does not read join every branch."""
        ours = {name: d for name, d in self._config.space.items() if name not in self._homes}
        return [Branch(fixed=fixed, axes=axes | ours) for fixed, axes in self._branches({})]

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
        contexts = [build for build in self.working if name in build.in_build]
        for context in contexts[:_CONTEXTS_PER_SUSPECT]:
            variants = self._variants(context, name)
            if any(
                other.signature is None or other.signature != context.signature
                for other in variants
            ):
                return False
            compared = compared or bool(variants)
        return compared

    def _variants(self, build: Build, name: str) -> list[Build]:
        others = [v for v in build.domains[name].representative_values() if v != build.values[name]]
        return [self._build(build.given | {name: value}) for value in others]

    def _build(self, given: Params) -> Build:
        if (key := identity(given)) in self._builds:
            return self._builds[key]
        if len(self._builds) >= _MOST_BUILDS:
            raise InputError(
                f"model: {_MOST_BUILDS:,} builds did not reach all its branches; fix some in space"
            )
        build = self._builds[key] = Build(given)
        fresh_session("float32", 0)
        try:
            recipe = self._recipe(build, self._hypermodel, self.traits, self._config.objective, {})
            model, encoding = recipe.build(self.sample.shape)
            build.in_build, build.signature = set(build.values), _signature(model)
            build.normalization, build.own_code = recipe.values["normalization"], own_code(model)
            build.has_schedule = has_schedule(getattr(model, "optimizer", None))
            build.has_heads = encoding.heads is not None
            if self.overrides_fit:
                recipe.hp.read.clear()
                epochs = min(2, self._config.search.max_epochs)
                build.fit = dry_fit(recipe, model, encoding, self.sample, epochs)
                build.in_build -= recipe.hp.read
                self.traits = recipe.traits
        except SettingError as error:
            raise self.blame(error) from error
        except (Exception, SystemExit) as error:
            build.error = error
        return build

    def _recipe(
        self,
        build: Build,
        hypermodel: Any,
        traits: BuilderTraits,
        objective: Objective,
        loop: Params,
    ) -> BuilderRecipe:
        space = self._config.space

        def choose(name: str, declaration: dict[str, Any] | None, default: Any) -> Any:
            if declaration is not None:
                build.declared[name] = self._gridded(DOMAIN.validate_python(declaration))
            domain = build.domains[name] = space.get(name) or build.declared[name]
            wanted = build.given.get(name, default)
            build.values[name] = (
                wanted if domain.holds(wanted) else domain.representative_values()[0]
            )
            return build.values[name]

        hp = AskingHyperParameters(choose, space)
        # Which scale the config sets makes no difference here, but that it sets one does.
        loop = loop | ({"normalization": "unit"} if "normalization" in space else {})
        return BuilderRecipe(hypermodel, hp, loop, objective.metric, objective.mode, traits)

    def _gridded(self, domain: Domain) -> Domain:
        if self._config.search.sampler == "grid" and domain.size is None:
            return domain.model_copy(update={"points": _POINTS})
        return domain

    def blame(self, error: BaseException | None) -> InputError:
        return InputError(f"model: {describe(error or Exception(), self.files)}")


def has_schedule(optimizer: keras.Optimizer | None) -> bool:
    rate = unwrapped(optimizer).learning_rate if optimizer else None
    return rate is not None and not isinstance(rate, keras.Variable)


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
