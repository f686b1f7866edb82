"""The `lifecycle` command. Modules import their use cases inside each command, so that it starts quickly."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from lifecycle_pipeline.cli.terminal import say
from lifecycle_pipeline.model.errors import LifecycleError

_HELP = """Keeps recent rows as they came, turns older ones into exact summaries, and deletes the oldest.

The store is $LIFECYCLE_HOME, or ./lifecycle_data. Try: lifecycle demo"""
_DISK_ADVICE = "Check the disk, its free space and its permissions; 'lifecycle free-space' works on a full one."
_IN_ORDER_OF_HELP = (
    *("start", "init", "definitions", "editing", "structures", "collect", "cycles", "questions", "status", "sources"),
    *("load_views", "recovery", "serve", "worker"),
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("lifecycle-pipeline"))
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    app = typer.Typer(
        help=_HELP,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in _IN_ORDER_OF_HELP:
        app.add_typer(import_module(f"lifecycle_pipeline.cli.commands.{module}").app)
    return app


def main() -> None:
    # Looking for garbage among freshly imported modules, and again at exit, takes a quarter of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # NumPy would start threads that spin, for linear algebra that nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        build_app()(prog_name="lifecycle")
    except LifecycleError as error:
        say(f"Error: {error.told_in('command')}")
        sys.exit(1)
    except Exception as error:
        if os.environ.get("LIFECYCLE_DEBUG"):
            raise
        from lifecycle_pipeline.store.disk import is_about_the_disk

        advice = _DISK_ADVICE if is_about_the_disk(error) else "LIFECYCLE_DEBUG=1 shows where."
        say(f"Error: {type(error).__name__}: {error}")
        say(f"Each step is stored whole or not at all, so no row is lost. {advice}")
        sys.exit(1)
