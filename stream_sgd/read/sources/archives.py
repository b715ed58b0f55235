"""The one file inside a compressed file, a zip or a tar."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from stream_sgd.errors import UsageError
from stream_sgd.read.sources.paths import compression_of

# What the libraries raise for one that is cut short, damaged or encrypted.
ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


def unpack(path: Path, reopen: Callable[[], IO[bytes]]) -> Any:
    """A stream of its bytes. `reopen` gives the file from its start."""
    codec = compression_of(path)
    if codec == "zip":
        archive = zipfile.ZipFile(reopen())
        return archive.open(_only(path, [name for name in archive.namelist() if name[-1:] != "/"]))

    def inflated() -> Any:
        if codec in ("xz", "none"):
            return lzma.open(reopen()) if codec == "xz" else reopen()
        return pa.CompressedInputStream(reopen(), codec)

    if not {".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return inflated()
    with tarfile.open(None, "r|", inflated()) as listed:
        name = _only(path, [member.name for member in listed if member.isfile()])
    tar = tarfile.open(None, "r|", inflated())  # noqa: SIM115 (It holds only the caller's file.)
    return tar.extractfile(next(member for member in tar if member.name == name))


def _only(path: Path, names: list[str]) -> str:
    names = [
        name for name in names if not PurePosixPath(name).name.startswith(".")
    ]  # As macOS adds.
    if len(names) != 1:
        raise UsageError(
            f"{path} holds {len(names):,} files, and an archive is read only if it holds one. "
            "Unpack it, and name its files with a glob."
        )
    return names[0]
