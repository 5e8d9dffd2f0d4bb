"""The accuracy that a command buys: the stock baseline CNN against our CIFAR-10 search."""

import click

from scripts.benchmark import contest


@click.command(help=__doc__)
@contest.data_option
@click.option("--seeds", default=3, show_default=True)
@click.option("--backend", default="ray", show_default=True)
def main(data: str, seeds: int, backend: str) -> None:
    theirs, ours = [], []
    for seed in range(seeds):
        theirs.append(contest.stock("baseline_cnn", data, str(seed)))
        click.echo(contest.line(f"seed {seed}, stock", theirs[-1:]))
        ours.append(contest.ours("cifar10", {"data.path": data, "seed": seed, "backend": backend}))
        click.echo(contest.line(f"seed {seed}, cifar10.yaml", ours[-1:]))
    click.echo(contest.line("stock baseline CNN", theirs))
    click.echo(contest.line("cifar10.yaml", ours))
    click.echo(f"stock's time over ours: {contest.speedup(ours, theirs)}")
