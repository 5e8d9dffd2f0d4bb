"""A head on a pretrained backbone. The driver fetches each, and the study keeps it."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from cluster.config.space.builtin import errors_prefixed
from cluster.config.space.conditions import Params
from cluster.config.space.domains import Choice
from cluster.store import shared_weights
from cluster.store.records import DataSummary, Findings, Trial
from cluster.worker.tasks.built_in import BuiltInTask
from trainables.data import frozen_cache
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.models.pretrained import MODEL, Backbone

if TYPE_CHECKING:
    from cluster.worker.context import WorkerContext
    from cluster.worker.tasks.choices import Choices
    from trainables.training.recipes import Recipe

_BACKBONE = TypeAdapter(Backbone)
_CONVERSION = 1  # raise it when a backbone would be cut or saved otherwise


class PretrainedTask(BuiltInTask):
    checks_on_the_data, checking = True, "fetching the backbones"

    def known_findings(self, precision: str, summary: DataSummary | None) -> Findings | None:
        assert summary
        if all(_remembered(self._note(name, summary.shape)) for name in self._names()):
            return self.check(precision, None, summary)
        return None

    def check(
        self, precision: str, earlier: Findings | None, summary: DataSummary | None
    ) -> Findings:
        assert summary
        frozen, most = self.config.space.get("frozen_epochs"), self.config.search.max_epochs
        if frozen and (longest := max(frozen.representative_values())) >= most:
            raise InputError(
                f"space.frozen_epochs: {longest} leaves the backbone none of the {most} epochs"
            )
        backbones = {name: self._fetched(name, summary.shape) for name in self._names()}
        return Findings(precision=precision, backbones=backbones)

    def recipe(
        self,
        context: WorkerContext,
        trial: Trial,
        choices: Choices | None,
        for_export: bool = False,
    ) -> Recipe:
        from trainables.training.recipes import PretrainedRecipe

        name = _name_in(trial.params)
        backbone = context.run.findings.backbones[name]
        shared_weights.require_backbones(context.store, {name: backbone})
        return PretrainedRecipe(trial.params, backbone)

    def range_test_recipe(self, params: Params, shape: DataShape) -> Recipe:
        from trainables.training.recipes import PretrainedRecipe

        steady = {"schedule": "constant", "warmup": 0, "frozen_epochs": 0}
        return PretrainedRecipe(params | steady, self._fetched(_name_in(params), shape))

    def _names(self) -> list[str]:
        domain = self.config.space.get("backbone")
        if not isinstance(domain, Choice):
            return [_name_in({})]
        return list(dict.fromkeys([*map(str, domain.values), *[_name_in({})] * bool(domain.when)]))

    def _fetched(self, name: str, shape: DataShape) -> Backbone:
        note = self._note(name, shape)
        with errors_prefixed(f"space.backbone: {name}"):
            if (backbone := _remembered(note)) is None:
                from trainables.backbones.fetching import fetch

                backbone = fetch(str(self._local(name) or name), shape.image)
                note.write_bytes(_BACKBONE.dump_json(backbone))
            self._require_one_scaling(name, backbone)
        return backbone

    def _require_one_scaling(self, name: str, backbone: Backbone) -> None:
        domain = self.config.space.get("normalization")
        is_set = domain is not None and name in domain.when.get("backbone", [name])
        for_one = "`when: {backbone: NAME}` limits it to one backbone"
        if backbone.scale is None and not is_set:
            raise InputError(
                "it does not say how its pixels were scaled; save it with its preprocessing, or "
                f"set space.normalization ({for_one})"
            )
        if (
            backbone.scale == ()
            and domain
            and is_set
            and set(domain.representative_values()) != {"none"}
        ):
            raise InputError(
                f"it scales its own pixels, so space.normalization would do it twice; {for_one}"
            )

    def _local(self, name: str) -> Path | None:
        if "://" in name:
            return None
        path = self.config.local_path(name)
        if path is None and ("/" in name or name.endswith(".keras")):
            hint = "" if name.endswith(".keras") else f"; for Hugging Face, write hf://{name}"
            raise InputError(f"space.backbone: there is no file or folder {name}{hint}")
        return path and path.resolve()

    def _note(self, name: str, shape: DataShape) -> Path:
        """The file in the cache that says what fetching this backbone gave."""
        path = self._local(name)
        files = sorted([path, *path.rglob("*")]) if path else []
        versions = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = repr((versions or name, shape.image, _CONVERSION)).encode()
        return frozen_cache.folder() / f"{hashlib.sha256(key).hexdigest()}.json"


def _name_in(params: Params) -> str:
    return str(MODEL.parameters.with_defaults(params)["backbone"])


def _remembered(note: Path) -> Backbone | None:
    try:
        backbone = _BACKBONE.validate_json(note.read_bytes())
    except FileNotFoundError, ValidationError:
        return None
    return backbone if frozen_cache.find(backbone.file) and frozen_cache.find(note.name) else None
