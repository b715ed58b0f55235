"""The pipelines that ship with the package."""

import re
import shutil
from pathlib import Path

from stream_sgd.errors import UsageError, quoted, suggestion, writing

_PACKAGE = Path(__file__).parents[2]
# A wheel carries them inside the package; in a checkout they stand beside it.
_IN_WHEEL = _PACKAGE / "examples"
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "pipelines"


def copy_example(name: str, target: Path) -> Path:
    """Write NAME.yaml and every shipped file that it mentions. Nothing is overwritten."""
    names = sorted(path.stem for path in FOLDER.glob("*.yaml"))
    if name not in names:
        raise UsageError(f"There is no example {quoted(name)}. {suggestion(name, names)}")
    mentioned = re.findall(r"[\w/]+\.(?:csv|md|py)\b", (FOLDER / f"{name}.yaml").read_text("utf-8"))
    files = [f"{name}.yaml", *(file for file in mentioned if (FOLDER / file).is_file())]
    copies = {FOLDER / file: target / file for file in files}
    for original, copy in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise UsageError(f"{copy} is there already. Move it, or use an empty folder.")
    for original, copy in copies.items():
        with writing(copy):
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(original, copy)
    return target / files[0]
