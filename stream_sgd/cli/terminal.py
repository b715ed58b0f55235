"""Notices on stderr, and users' text made safe to show."""

import logging
import re
import sys
from datetime import datetime
from typing import Any

import click

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

log = logging.getLogger("stream_sgd")

set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a key of the pipeline, as in model.penalty=l2. The value is YAML.",
)
live_option = click.option(
    "--live", is_flag=True, help="Answer by the live model, not the steady one."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def printable(text: object, keep: str = "") -> str:
    """Text with its control characters spelt out, so that none acts on the terminal."""
    return _CONTROLS.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text)
    )


class Notices(logging.Handler):
    """Plain lines on a terminal. Elsewhere each has its time, as a service's log should."""

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(record.getMessage())
        if not sys.stderr.isatty():
            line = f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}"
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:  # A log that cannot be written is no reason to stop learning.
            return


def show_notices(quiet: bool = False) -> None:
    log.handlers, log.propagate = [Notices()], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def print_json(value: Any) -> None:
    import json

    click.echo(json.dumps(value, allow_nan=False))
