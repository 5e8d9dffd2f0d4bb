"""The next study's config, from this one's findings."""

import re
from typing import Any

from cluster.analysis.diagnoses import diagnose
from cluster.analysis.evidence import Evidence
from cluster.config import loading, writing
from cluster.config.space.domains import Choice, Domain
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
    local = evidence.store.files.local
    search["warm_start"] = str(local or without_login(evidence.store.files.location))
    if local:  # the study may have moved since it ran
        plain["storage"] = str(local.parent)
    notes = []
    changed: set[str] = set()

    def try_change(reason: str, section: str, key: str, value: Any, shown: object) -> None:
        nonlocal plain
        trying = plain | {section: plain.get(section, {}) | {key: value}}
        if f"{section}.{key}" not in changed and _can_run(trying):
            plain = trying
            changed.add(f"{section}.{key}")
            notes.append(f"{reason}, so {key} is now {shown}")

    for found in diagnose(evidence).found:
        for name, domain in found.space.items():
            try_change(found.headline, "space", name, writing.entry(domain), domain)
        for key, value in found.search.items():
            try_change(found.headline, "search", key, value, value)
    for name, domain in _narrowed_ranges(evidence).items():
        try_change("The leaders lie close together", "space", name, writing.entry(domain), domain)
    heading = f"Follows {config.name}, and tries its best trials first."
    nothing = ["Nothing in that study called for a change."]
    return writing.dump(plain, [heading, *(notes or nothing)])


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
    for axis in evidence.axes:
        domain, scored = axis.domain, [t for t in evidence.scored if axis.covers(t)]
        if isinstance(domain, Choice) or domain.size or domain.reverse or len(scored) < 20:
            continue
        leaders = scored[: max(5, len(scored) // 8)]
        places = [axis.place(trial.params[axis.name]) for trial in leaders]
        start, end = max(0, min(places) - 0.1), min(1, max(places) + 0.1)
        if end - start < 0.7:
            low, high = (float(f"{domain.value_at(place):.3g}") for place in (start, end))
            narrowed[axis.name] = domain.model_copy(update={"min": low, "max": high})
    return narrowed
