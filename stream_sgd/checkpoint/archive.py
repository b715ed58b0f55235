"""Arrays and JSON to one file, atomically, and back; and a folder of such files.

A checkpoint is a zip of `.npy` arrays and `checkpoint.json`. The zip's checksums catch damage.
"""

import json
import logging
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from stream_sgd.checkpoint.format_1 import from_format_1
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.errors import StreamSGDError, UsageError, writing

FORMAT = 2
DOCUMENT = "checkpoint.json"
FOLDER = "checkpoints"
PERMISSIONS = 0o640  # It holds a sample of the input.

log = logging.getLogger(__name__)


class DamagedError(StreamSGDError):
    """A file that is not a whole checkpoint."""


Check = Callable[[Tree], None]  # Raises anything if the parts of a checkpoint do not fit together.


def _trust(_: Tree) -> None:
    pass


def expect(array: np.ndarray, *shape: int | None, dtype: type = np.float64) -> None:
    """For a Check. A length of None is any."""
    fits = array.ndim == len(shape) and all(
        n in (None, m) for n, m in zip(shape, array.shape, strict=True)
    )
    require(fits and array.dtype == dtype, f"an array of {array.dtype} has the shape {array.shape}")


def expect_indexes(values: np.ndarray, count: int) -> None:
    require(
        ((values >= 0) & (values < count) & (values % 1 == 0)).all(), "an index is out of range"
    )


def require(is_true: object, problem: str) -> None:
    if not is_true:
        raise ValueError(problem)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Open a file that appears under `path` whole, or not at all, even if the power fails."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            partial.unlink(missing_ok=True)
            with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, tree: Tree) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = {"format": FORMAT, "state": _lift_arrays(tree, "", arrays), "arrays": list(arrays)}
    with replacing(path, PERMISSIONS) as file, zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(document, default=_plain)
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text, zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, np.asarray(array, order="C"))


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    """As `np.save`, without the copy that it makes when it writes into a zip."""
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    file.write(array.reshape(-1).view(np.uint8).data)


def read(path: Path, check: Check = _trust) -> Tree:
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] > FORMAT:
                raise UsageError(
                    f"{path} has checkpoint format {document['format']}, and this stream-sgd reads "
                    f"up to {FORMAT}. Upgrade to the newer version that wrote it."
                )
            tree: Tree = document["state"]
            for name in document["arrays"]:
                *branches, leaf = name.split("/")
                node = tree
                for branch in branches:
                    node = node[branch]
                with archive.open(f"{name}.npy") as member:
                    node[leaf] = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # The checksum is tested at the member's end.
        check(tree := from_format_1(tree) if document["format"] == 1 else tree)
        return tree
    except (UsageError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Damage shows as any of a dozen errors from zipfile and numpy.
        raise DamagedError(
            f"{path} is damaged, or is not a stream-sgd checkpoint ({error})."
        ) from error


def _lift_arrays(tree: Tree, prefix: str, arrays: dict[str, np.ndarray]) -> Tree:
    rest = {}
    for key, value in tree.items():
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}{key}"] = value
        else:
            is_branch = isinstance(value, dict)
            rest[key] = _lift_arrays(value, f"{prefix}{key}/", arrays) if is_branch else value
    return rest


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def in_folder(run_dir: Path) -> list[Path]:
    """A run folder's checkpoints, oldest first."""
    numbered = (path for path in (run_dir / FOLDER).glob("*.ckpt") if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def read_newest(run_dir: Path, check: Check = _trust) -> Tree | None:
    """The newest checkpoint of a run folder that is whole; None if there is none at all."""
    damage = []
    for path in reversed(paths := in_folder(run_dir)):
        try:
            tree = read(path, check)
        except DamagedError as error:
            damage.append(str(error))
            continue
        except UsageError:
            if path.exists() or in_folder(run_dir) == paths:
                raise
            return read_newest(run_dir, check)  # A live run has moved on since the listing.
        for problem in damage:
            log.warning(f"{problem} Falling back to the earlier {path.name}.")
        return tree
    if damage:
        raise DamagedError(
            "\n".join([*damage, "Restore a checkpoint from a backup, or start over with --fresh."])
        )
    return None


def read_model(path: Path, check: Check = _trust) -> Tree:
    """A checkpoint file, or the newest of a run folder."""
    if path.is_file() and not zipfile.is_zipfile(path) and path.suffix != ".ckpt":
        raise UsageError(f"{path} is not a stream-sgd checkpoint, a run folder or a pipeline.")
    tree = read_newest(path, check) if path.is_dir() else read(path, check)
    if tree is None:
        raise UsageError(f"{path} holds no checkpoint. Train a model with `stream-sgd run` first.")
    return tree
