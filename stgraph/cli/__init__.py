"""The command line. It imports torch and pandas only inside commands, so `--help` is quick."""

import atexit
import functools
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import stgraph
from stgraph.cli import demo, describe, evaluate, jobs, krige
from stgraph.cli.flags import flat
from stgraph.cli.messages import INTERRUPTED, warn
from stgraph.errors import InputError, options_as_flags
from stgraph.training import console
from stgraph.training.signals import sigterm_as_ctrl_c

# Typer exports only this subclass of the error that it raises for a wrong command line.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help=stgraph.__doc__,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
_command: Any
for _command in (krige.krige, jobs.forecast, jobs.coldstart, jobs.impute, describe.check):
    app.command()(flat(_command))
app.command()(describe.info)
_evaluate = typer.Typer(help="Score a job on held-out readings, beside the classical methods.")
for _command in (evaluate.krige, evaluate.forecast, evaluate.coldstart, evaluate.impute):
    _evaluate.command()(flat(_command))
app.add_typer(_evaluate, name="evaluate")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stgraph {stgraph.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for bad input, 2 for a bad command line."""
    if arguments is None:
        # The process is ours. Searching the libraries' objects for cycles, while they load and
        # again at exit, would take longer than a small job does.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale lacks some ids
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments in ([], ["evaluate"]):
        arguments.append("--help")
    try:
        with warnings.catch_warnings(), options_as_flags(), sigterm_as_ctrl_c():
            once = functools.cache(warn)  # a fit and its prediction find the same faults
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            return app(arguments, prog_name="stgraph", standalone_mode=False) or 0
    except _UsageError as error:
        where = error.ctx.command_path if error.ctx else "stgraph"
        message, status = f"{error.format_message()} (see `{where} --help`)", 2
    except InputError as error:
        message, status = str(error), 1
    except ImportError as error:  # a missing or stale compiled module says how to rebuild it
        message, status = str(error), 1
    except MemoryError as error:
        message, status = f"out of memory. {error}", 1
    except typer.Abort:
        return INTERRUPTED
    console.say(" ".join(["Error:", *message.splitlines()]))
    return status
