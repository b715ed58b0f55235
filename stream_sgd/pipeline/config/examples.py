"""The pipelines that ship with the package."""

import re
import shutil
from pathlib import Path

from stream_sgd.errors import UsageError, quoted, suggestion, writing

_PACKAGE = Path(__file__).parents[2]
# A wheel carries them inside the package; in a checkout they stand beside it.
FOLDER = (
    _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "pipelines"
)


def copy_example(name: str, target: Path) -> Path:
    """Write NAME.yaml and every shipped file that it mentions. Nothing is overwritten."""
    names = sorted(path.stem for path in FOLDER.glob("*.yaml"))
    if name not in names:
        raise UsageError(f"There is no example {quoted(name)}. {suggestion(name, names)}")
    mentioned = re.findall(r"[\w/]+\.(?:csv|md|py)\b", (FOLDER / f"{name}.yaml").read_text("utf-8"))
    files = [f"{name}.yaml", *(file for file in mentioned if (FOLDER / file).is_file())]
    for file in files:
        if (target / file).exists() and (target / file).read_bytes() != (
            FOLDER / file
        ).read_bytes():
            raise UsageError(f"{target / file} is there already. Move it, or use an empty folder.")
    for file in files:
        with writing(target / file):
            (target / file).parent.mkdir(exist_ok=True)
            shutil.copyfile(FOLDER / file, target / file)
    return target / files[0]
