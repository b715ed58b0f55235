"""An input's format, by its name or its head; and whether that head is text at all."""

from pathlib import Path

from stream_sgd.data.values import is_utf8
from stream_sgd.errors import UsageError
from stream_sgd.read.settings import Format, SourceSettings
from stream_sgd.read.sources.paths import live_name
from stream_sgd.read.sources.streams import File, Pipe

_EXTENSIONS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
_NOT_TEXT = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16. Set source.encoding to utf-16.",
    (b"\x1f\x8b", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): (
        "is compressed. Unpack it on the way in, unless its name can end in .gz, .bz2, .xz or .zst."
    ),
    (b"SQLite format 3",): (
        "is a SQLite database. Pipe a table in: "
        "sqlite3 -csv -header FILE 'select * from TABLE' | stream-sgd run PIPELINE --source -"
    ),
    (b"PAR1", b"PK\x03\x04"): "is Parquet, a workbook or a zip, which must be a file on disk.",
}


def format_of(head: bytes, stream: File | Pipe, source: SourceSettings) -> Format:
    from stream_sgd.read.formats.libsvm import FIRST_LINE

    if isinstance(stream, File) and stream.is_workbook:
        return "excel"
    by_name = _EXTENSIONS.get(live_name(Path(stream.name)).suffix.lower())
    if given := source.format or by_name:
        return given
    if head.removeprefix("\ufeff".encode()).lstrip().startswith(b"{"):
        return "jsonl"
    return "libsvm" if FIRST_LINE.match(head) else "csv"


def check_text(head: bytes, stream: File | Pipe, source: SourceSettings) -> None:
    name = stream.name
    for magic, advice in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UsageError(f"{name} {advice}")
    if source.format in ("excel", "parquet") and isinstance(stream, Pipe):
        raise UsageError(f"source.format: {source.format} must be a file on disk, not a pipe.")
    lines = [] if head.isascii() else head.splitlines()
    wrong = [n for n, line in enumerate(lines, 1) if not is_utf8(line)]
    if b"\0" in head[:2]:
        wrong = [1]
    if len(wrong) > 1 or wrong == [1]:  # One such row alone is a bad row.
        raise UsageError(
            f"{name}, line {wrong[0]}: the text is not {source.encoding}.\nName its encoding "
            "with source.encoding: cp1252 for a Western European spreadsheet, or utf-16."
        )
