"""The commands. Each imports what it needs when it runs, which keeps --help quick."""

import io
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import click

_FORMATS = ("table", "json", "csv", "parquet")
_CLEAN_UP_SECONDS = 15


class _Signalled(BaseException):
    """Raised on SIGINT or SIGTERM, with the signal's number."""


def _on_signal(number: int, frame: FrameType | None) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # a second one must not cut the clean-up short
        signal.signal(each, signal.SIG_IGN)
    # Unless it waits for storage that does not answer. A kill never damages the store.
    last_resort = threading.Timer(_CLEAN_UP_SECONDS, os._exit, [128 + number])
    last_resort.daemon = True
    last_resort.start()
    raise _Signalled(number)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from trainables.errors import ExplainedError, InputError
        from tunefleet.cli.text import printable

        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a user's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, _on_signal)
        try:
            return super().invoke(ctx)
        except ExplainedError as error:
            click.echo("\n".join(map(printable, str(error).splitlines())), err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
        except _Signalled as signalled:
            click.echo("interrupted; the same command continues", err=True)
            sys.exit(128 + signalled.args[0])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tunefleet")
def main() -> None:
    """Tune Keras image classifiers. Start with `tunefleet init quickstart`."""


def _parse_settings(
    ctx: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    from cluster.config.loading import parse_setting

    return dict(map(parse_setting, given))


_settings = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="Override a key of the config, as in --set search.trials=8. May be repeated.",
)
_address = click.option("--address", help="Train on a Ray cluster: auto, or its head's HOST:PORT.")
_force = click.option("--force", is_flag=True, help="Replace the file if it exists.")
_output = click.option("-o", "--output", help="Write this file instead of printing.")


def _takes_config[F: Callable[..., Any]](command: F) -> F:
    return click.argument("config")(_settings(command))


def _emit(content: str | bytes, output: str | None, force: bool) -> None:
    from cluster.study.deciding.destinations import write

    encoded = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    if output:
        write(output, encoded, force)
    elif isinstance(content, bytes) and sys.stdout.isatty():
        raise click.UsageError("Parquet is not text; add -o FILE")
    else:
        click.echo(encoded, nl=False)


_port = click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8000,
    envvar="KERASTUNER_ORACLE_PORT",
    show_default=True,
    show_envvar=True,
    help="The chief's port.",
)


def _token() -> str | None:
    from cluster.backends.keras_tuner.endpoint import TOKEN_VARIABLE

    return os.environ.get(TOKEN_VARIABLE)


def _host[F: Callable[..., Any]](flag: str, text: str) -> Callable[[F], F]:
    shown: dict[str, Any] = {"show_default": True, "show_envvar": True, "help": text}
    return click.option(flag, "host", default="127.0.0.1", envvar="KERASTUNER_ORACLE_IP", **shown)


@main.command()
@click.argument("name")
def init(name: str) -> None:
    """Write a shipped config, such as quickstart or cifar10, into this folder."""
    from cluster.study import init
    from tunefleet.cli.text import command

    path = init(name)
    click.echo(f"Wrote {path}. Run it with: {command('run', str(path))}")


@main.command()
@_takes_config
def check(config: str, overrides: dict[str, Any]) -> None:
    """Validate CONFIG, and print its space, rungs and planned epochs."""
    from cluster import study
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        plan = study.check(config, overrides, observer)
    click.echo(text.plan(plan))


@main.command()
@_takes_config
@_address
def run(config: str, overrides: dict[str, Any], address: str | None) -> None:
    """Start the study that CONFIG describes, or continue it."""
    from cluster import study
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        outcome = study.run(config, overrides, observer, address=address)
    click.echo(text.outcome(outcome))


@main.command()
@_takes_config
@_host("--bind", "The address to listen on. Any but loopback needs TUNEFLEET_TOKEN.")
@_port
def chief(config: str, overrides: dict[str, Any], host: str, port: int) -> None:
    """Serve the study to keras-tuner workers on other hosts."""
    from cluster import study
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        outcome = study.chief(config, overrides, observer, host=host, port=port, token=_token())
    click.echo(text.outcome(outcome))


@main.command()
@_takes_config
@_host("--chief", "The chief's host. Its token comes from TUNEFLEET_TOKEN.")
@_port
@click.option(
    "--name",
    envvar="KERASTUNER_TUNER_ID",
    show_envvar=True,
    help="Run one worker, with this name, instead of resources.workers.",
)
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=600,
    show_default=True,
    help="Seconds to wait for a chief that does not answer.",
)
def worker(config: str, overrides: dict[str, Any], **options: Any) -> None:
    """Train a chief's trials on this host until the study ends."""
    from cluster import study
    from tunefleet.cli import display

    with display.for_stderr() as observer:
        study.worker(config, overrides, observer, token=_token(), **options)


@main.command()
@click.argument("study")
def status(study: str) -> None:
    """Print the progress of STUDY, its leader, and what each worker is doing."""
    from cluster.study import status
    from tunefleet.cli import text

    click.echo(text.status(status(study)))


@main.command()
@click.argument("study")
@click.option("--top", type=click.IntRange(1), help="Show only this many trials.")
@click.option(
    "--format", "form", type=click.Choice(_FORMATS), help="By default -o's extension, or table."
)
@_output
@_force
def results(study: str, top: int | None, form: str | None, output: str | None, force: bool) -> None:
    """Print the leaderboard of STUDY, a study's directory or URI."""
    from cluster.study.deciding.outputs import standings
    from tunefleet.cli import text

    objective, ranked = standings(study)
    shown = ranked[:top]
    if form is None and output:
        form = output.rpartition(".")[2].lower()
    content: str | bytes
    if form in ("csv", "parquet"):
        from cluster.analysis.tables import as_csv, as_parquet

        content = as_csv(shown) if form == "csv" else as_parquet(shown)
    elif form == "json":
        content = text.as_json(shown) + "\n"
    else:
        content = text.leaderboard(shown, objective) + "\n"
    _emit(content, output, force)


@main.command()
@click.argument("study")
@click.option("-o", "--output", default="report.html", show_default=True)
@_force
def report(study: str, output: str, force: bool) -> None:
    """Write one HTML page on STUDY, with a verdict, diagnoses and plots."""
    from cluster.study import report

    click.echo(f"Wrote {report(study, output, force)}")


@main.command()
@click.argument("study")
@_output
@_force
def suggest(study: str, output: str | None, force: bool) -> None:
    """Print the config to run next, from what STUDY found."""
    from cluster.study import suggest

    _emit(suggest(study), output, force)


@main.command()
@click.argument("study")
@click.option("--top", default=3, show_default=True, help="How many leaders to train again.")
@click.option("--seeds", default=3, show_default=True, help="How many fresh seeds for each.")
@_settings
@_address
def confirm(study: str, **options: Any) -> None:
    """Train the leaders of STUDY on fresh seeds, and rank them by their means."""
    from cluster.study import confirm
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        verdict = confirm(study, observer=observer, **options)
    click.echo(text.verdict(verdict))


@main.command()
@click.argument("study")
@click.option("-o", "--output", required=True, help="A .keras file, or else a folder.")
@click.option("--rank", type=int, default=1, help="Take this place on the leaderboard.")
@click.option("--format", "form", type=click.Choice(["keras", "savedmodel"]), default="keras")
@click.option("--refit", is_flag=True, help="Train anew, on the validation images too.")
@click.option("--epochs", type=int, help="For --refit; by default, the best epoch's number.")
@click.option("--more-epochs", type=int, help="Train this much further first.")
@_settings
@_force
def export(study: str, output: str, form: str, **options: Any) -> None:
    """Write the winner of STUDY as it was at its best epoch."""
    from cluster.study import export
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        made = export(study, output, saved_model=form == "savedmodel", observer=observer, **options)
    click.echo(text.exported(made, output))


@main.command()
@click.argument("model")
@click.argument("paths", nargs=-1, required=True)
@click.option("--code", help="Your builder's file, if the model has layers of your own.")
@_output
@_force
def predict(
    model: str, paths: tuple[str, ...], code: str | None, output: str | None, force: bool
) -> None:
    """Classify image files and folders with an exported MODEL, and print CSV."""
    from cluster.analysis.tables import csv_text
    from cluster.study import predict
    from cluster.study.deciding.destinations import require_free
    from tunefleet.cli import display

    if output:
        require_free(output, force)
    with display.for_stderr() as observer:
        found = predict(model, paths, code=code, observer=observer)
    rows = [(one.path, one.label, one.probability and round(one.probability, 4)) for one in found]
    _emit(csv_text([("path", "label", "probability"), *rows]), output, force)
    sys.exit(2 if any(one.label is None for one in found) else 0)


@main.command()
@click.argument("study")
@click.option("-o", "--output", default="tensorboard", show_default=True, help="A folder.")
def tensorboard(study: str, output: str) -> None:
    """Write the curves and parameters of STUDY for TensorBoard."""
    from cluster.study import tensorboard

    folder = str(tensorboard(study, output))
    click.echo(f"Show them with: {shlex.join(['tensorboard', f'--logdir={folder}'])}")


@main.command("lr-find")
@_takes_config
@click.option("--steps", type=int, help="From a rate of 1e-7 to 10.  [default: 100 to 300]")
def lr_find(config: str, overrides: dict[str, Any], steps: int | None) -> None:
    """Plot the loss against a rising learning rate, and suggest a range to search."""
    from cluster import study
    from tunefleet.cli import display, text

    with display.for_stderr() as observer:
        found = study.lr_find(config, overrides, observer, steps=steps)
    click.echo(text.rate_test(found))
