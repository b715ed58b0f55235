"""The command line. Each command reads its flags, calls one function, and prints."""

import gc
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click

from stream_sgd.cli.init import init
from stream_sgd.cli.inspect import inspect
from stream_sgd.cli.predict import predict
from stream_sgd.cli.report import report
from stream_sgd.cli.run import run
from stream_sgd.cli.serve import serve
from stream_sgd.cli.terminal import printable
from stream_sgd.errors import StreamSGDError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            ctx.exit(0)
        except (StreamSGDError, OSError, MemoryError) as error:
            click.echo("Error: " + printable(str(error) or "Out of memory.", keep="\n"), err=True)
            ctx.exit(getattr(error, "exit_status", 1))


@click.group(
    cls=Commands,
    commands=[run, predict, inspect, report, serve, init],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="stream-sgd")
def cli() -> None:
    """Learn a linear model from a stream of rows, and resume exactly after any crash.

    \b
    To try it:
      stream-sgd init --example bankloan
      stream-sgd run bankloan.yaml
    """


def main() -> NoReturn:
    """The process around `cli`, without the parts of start-up and exit that it has no use for."""
    # numba would import scipy to look for BLAS, and numpy would start threads for it.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # Imports make many objects and little garbage.
    status = 0
    try:
        cli(prog_name="stream-sgd")
    except SystemExit as ending:
        status = int(ending.code or 0)
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # Every file is closed by now; tearing down LLVM takes a tenth of a second.
