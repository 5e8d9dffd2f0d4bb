"""The next study's config, from this one's findings."""

import re
import textwrap
from typing import Any

from cluster.analysis.diagnoses import Diagnosis, diagnose
from cluster.analysis.evidence import Evidence
from cluster.config import loading, writing
from cluster.config.space.domains import Choice, Domain, Range
from cluster.worker.tasks.table import task_of
from trainables.credentials import without_login
from trainables.errors import InputError


def suggest(evidence: Evidence) -> str:
    """The next config as YAML, with the reason for each change in a comment."""
    config = evidence.run.config
    plain: dict[str, Any] = writing.plain(config)
    numbered = re.fullmatch(r"(.+)-(\d{1,3})", config.name)
    stem, number = numbered.groups() if numbered else (config.name, "1")
    plain["name"] = f"{stem[:95]}-{int(number) + 1}"
    search = plain.setdefault("search", {})
    search.pop("initial", None)  # those points have been tried, and may lie outside the new space
    search.pop("warm_start", None)
    local = evidence.store.files.local
    if local:  # the study may have moved since it ran
        plain["storage"] = str(local.parent)
    diagnoses, draft = diagnose(evidence), _Draft(plain)
    for found in diagnoses.found:
        draft.follow(found)
    # The leaders show where to look only if they have learned, and by the objective that stays.
    if not diagnoses.guessing and "objective" not in draft.changed:
        for name, domain in _narrowed_ranges(evidence).items():
            reason = "The leaders lie close together"
            draft.try_change(reason, f"space.{name}", writing.entry(domain), domain)
    if not diagnoses.guessing and evidence.axes and (doubt := evidence.early_ranks.doubt):
        draft.remark(
            f"Early ranks are not shown to hold: {doubt}. Good settings may start slowly, so "
            "ranges are left whole wherever few trials finished. To narrow them further, let more "
            "finish, as search.scheduler: none does."
        )
    plain, heading = draft.plain, f"Follows {config.name}."
    if backbones := evidence.run.findings.backbones:  # the new file may lie in another folder
        plain["space"] = _renamed(
            plain.get("space", {}), {n: b.source for n, b in backbones.items()}
        )
    if not diagnoses.guessing and _leader_fits(evidence, plain):
        plain["search"]["warm_start"] = str(local or without_login(evidence.store.files.location))
        heading = f"Follows {config.name}, and tries its best trials first."
    nothing = ["Nothing in that study called for a change."]
    return writing.dump(plain, [heading, *(draft.notes or nothing)])


def _renamed(data: Any, names: dict[str, str]) -> Any:
    if isinstance(data, dict):
        return {key: _renamed(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [_renamed(value, names) for value in data]
    return names.get(data, data) if isinstance(data, str) else data


class _Draft:
    """The next config as plain data, and the comments for its top."""

    def __init__(self, plain: dict[str, Any]) -> None:
        self.plain = plain
        self.notes: list[str] = []
        self.changed: set[str] = set()

    def follow(self, found: Diagnosis) -> None:
        reason, before = found.headline, len(self.changed)
        if found.objective:
            self.try_change(reason, "objective", found.objective, found.objective)
        for name, domain in found.space.items():
            self.try_change(reason, f"space.{name}", writing.entry(domain), domain)
        for key, value in found.search.items():
            self.try_change(reason, f"search.{key}", value, value)
        if len(self.changed) == before:
            step = found.next_step
            self.remark(f"{reason}. Nothing here is changed for that, so by hand: {step}")

    def remark(self, note: str) -> None:
        self.notes += textwrap.wrap(note, 98, subsequent_indent="  ", break_on_hyphens=False)

    def try_change(self, reason: str, path: str, value: Any, shown: object) -> None:
        """The first change to a key stands, unless it changes nothing or the config cannot run."""
        section, _, key = path.partition(".")
        content = self.plain.get(section, {}) | {key: value} if key else value
        trying = self.plain | {section: content}
        if path not in self.changed and trying != self.plain and _can_run(trying):
            self.plain = trying
            self.changed.add(path)
            self.notes.append(f"{reason}, so {key or section} is now {shown}")


def _leader_fits(evidence: Evidence, plain: dict[str, Any]) -> bool:
    """Whether the leader has a value that the new space can take, which a warm start needs."""
    space = evidence.declared | loading.load(plain, {}).space
    return any(
        name in space and (isinstance(space[name], Range) or space[name].holds(value))
        for name, value in evidence.scored[0].params.items()
    )


def _can_run(plain: dict[str, Any]) -> bool:
    """A change may clash with another key, such as a `when` that names a value now gone."""
    try:
        task = task_of(loading.load(plain, {}))
        if not task.declares_parameters:
            task.space({}).require_reachable()
    except InputError:
        return False
    return True


def _narrowed_ranges(evidence: Evidence) -> dict[str, Domain]:
    """Each continuous range in which the best eighth keep to a small part, with a margin."""
    narrowed: dict[str, Domain] = {}
    early_ranks = evidence.early_ranks
    for axis in evidence.axes:
        domain, scored = axis.domain, [t for t in early_ranks.trusted if axis.covers(t)]
        if isinstance(domain, Choice) or domain.size or domain.reverse or len(scored) < 20:
            continue
        leaders = scored[: max(5, len(scored) // 8)]
        places = [axis.place(trial.params[axis.name]) for trial in leaders]
        start, end = max(0, min(places) - 0.1), min(1, max(places) + 0.1)
        if end - start < 0.7:
            low, high = (float(f"{domain.value_at(place):.3g}") for place in (start, end))
            narrower = domain.model_copy(update={"min": low, "max": high})
            if early_ranks.may_cut(axis, narrower):
                narrowed[axis.name] = narrower
    return narrowed
