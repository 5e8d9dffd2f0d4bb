"""The accuracy that a command buys: the stock baseline CNN against our CIFAR-10 search."""

from typing import Any

import click

from scripts.benchmark import contest


@click.command(help=__doc__)
@contest.data_option
@click.option("--seeds", default=3, show_default=True)
@click.option("--backend", default="ray", show_default=True)
@click.option("--config", default="cifar10", show_default=True)
@click.option("--scheduler", default=None, help="In place of the config's.")
@click.option("--limit", type=float, help="Our time limit, as a multiple of stock's time.")
def main(
    data: str, seeds: int, backend: str, config: str, scheduler: str | None, limit: float | None
) -> None:
    theirs, ours = [], []
    for seed in range(seeds):
        theirs.append(contest.stock("baseline_cnn", data, str(seed)))
        click.echo(contest.line(f"seed {seed}, stock", theirs[-1:]))
        keys: dict[str, Any] = {"data.path": data, "seed": seed, "backend": backend}
        keys |= {"search.scheduler": scheduler} if scheduler else {}
        keys |= {"search.time_limit": round(limit * theirs[-1].seconds)} if limit else {}
        ours.append(contest.ours(config, keys))
        click.echo(contest.line(f"seed {seed}, {config}.yaml", ours[-1:]))
    click.echo(contest.line("stock baseline CNN", theirs))
    click.echo(contest.line(f"{config}.yaml", ours))
    click.echo(f"stock's time over ours: {contest.speedup(ours, theirs)}")
