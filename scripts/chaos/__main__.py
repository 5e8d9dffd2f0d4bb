"""Subjects studies to kills, signals, outages, freezes and bad workers, and counts the cost."""

import itertools
import math
import random
import tempfile
from collections import Counter
from pathlib import Path

import click

from scripts import slow_s3
from scripts.chaos.audit import HARMS
from scripts.chaos.study import StudyUnderTest

_BACKENDS = ("ray", "keras_tuner")
_SCHEDULERS = ("none", "asha", "asha_promotion", "hyperband", "forecast")


@click.command(help=__doc__)
@click.option("--faults", default=500, show_default=True, help="Shared among the studies.")
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--backend", "backends", type=click.Choice(_BACKENDS), multiple=True, default=_BACKENDS
)
def main(faults: int, seed: int, backends: tuple[str, ...]) -> None:
    rng, counts, made = random.Random(seed), Counter[str](), Counter[str]()
    studies = list(itertools.product(backends, _SCHEDULERS))
    for index, (backend, scheduler) in enumerate(studies, seed):
        on_s3, has_cards = index % 2 == 0, index % 4 < 2
        with tempfile.TemporaryDirectory() as folder, slow_s3.serving(0.005) as s3:
            keys = {"backend": backend, "search": {"scheduler": scheduler}}
            study = StudyUnderTest(Path(folder), keys, s3 if on_s3 else None, has_cards, rng)
            study.run(math.ceil(faults / len(studies)), made)
        where = "S3" if on_s3 else "a disk"
        click.echo(f"{backend}, {scheduler}, on {where}: {dict(+study.audit.counts)}")
        counts += study.audit.counts
    click.echo(f"{made.total()} faults: {dict(made.most_common())}")
    again = counts["epochs begun"] - counts["epochs"]
    click.echo(f"{counts['epochs']} epochs were committed, and {again} in flight were begun again")
    click.echo(", ".join(f"{counts[harm]} {harm}" for harm in HARMS))
    if any(counts[harm] for harm in HARMS):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
