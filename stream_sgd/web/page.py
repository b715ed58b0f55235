"""The report as one HTML file. The live page is the same file, which then asks for new figures."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from stream_sgd.checkpoint import archive
from stream_sgd.web.figures import figures
from stream_sgd.web.subject import Subject


def write_report(subject: Subject, path: Path) -> None:
    with archive.replacing(path) as file:
        file.write(render(figures(subject)).encode())


def render(data: dict[str, Any]) -> str:
    # With no "<" in it, nothing in the data can end its own element.
    text = json.dumps(data, default=str).replace("<", "\\u003c")
    return Template(_own("page.html")).substitute(_parts(), data=text)


def _own(name: str) -> str:
    return (files("stream_sgd.web") / name).read_text("utf-8")


@cache
def _parts() -> dict[str, str]:
    from plotly.offline import get_plotlyjs

    scripts = {"plotly": get_plotlyjs().replace("\r\n", "\n"), "script": _own("page.js")}
    digests = (hashlib.sha256(code.encode()).digest() for code in scripts.values())
    hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return {**scripts, "style": _own("page.css"), "hashes": hashes}
