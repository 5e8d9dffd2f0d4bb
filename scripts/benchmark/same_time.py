"""The accuracy that a wait buys: the stock baseline CNN against our CIFAR-10 configs."""

from collections import defaultdict
from typing import Any

import click

from scripts.benchmark import contest
from scripts.benchmark.contest import Entry


@click.command(help=__doc__)
@contest.data_option
@click.option("--seeds", default=3, show_default=True)
@click.option("--backend", default="ray", show_default=True)
@click.option("--scheduler", "schedulers", multiple=True, default=["forecast"], show_default=True)
@click.option("--limit", type=float, help="The search's time limit, as a multiple of stock's time.")
def main(
    data: str, seeds: int, backend: str, schedulers: tuple[str, ...], limit: float | None
) -> None:
    entries: dict[str, list[Entry]] = defaultdict(list)

    def note(name: str, entry: Entry) -> None:
        entries[name].append(entry)
        click.echo(contest.line(f"seed {seed}, {name}", [entry]))

    for seed in range(seeds):
        note("stock baseline CNN", stock := contest.stock("baseline_cnn", data, str(seed)))
        keys: dict[str, Any] = {"data.path": data, "seed": seed, "backend": backend}
        note("cifar10_quick.yaml", contest.ours("cifar10_quick", keys))
        if limit:
            keys["search.time_limit"] = round(limit * stock.seconds)
        for scheduler in schedulers:
            searched = contest.ours("cifar10", keys | {"search.scheduler": scheduler})
            note(f"cifar10.yaml under {scheduler}", searched)
    for name, found in entries.items():
        click.echo(contest.line(name, found))
