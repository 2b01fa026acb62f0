"""Makes every Python of a command start the recorder, without a change to the program."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from conformance.support.errors import UsageError

_INSIDE = Path(__file__).with_name("inside")


def environment_for_torch(environment: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Copies the recorder into `scratch`, and gives the environment with that copy first on PYTHONPATH."""
    folder = scratch.resolve() / "python"
    if os.pathsep in str(folder):
        raise UsageError(f"{scratch}: PYTHONPATH cannot hold a '{os.pathsep}'; set TMPDIR to another folder")
    package = folder / "_conformance_torch"
    package.mkdir(parents=True, exist_ok=True)
    for module in _INSIDE.glob("*.py"):
        shutil.copyfile(module, (folder if module.stem == "sitecustomize" else package) / module.name)
    paths = filter(None, [str(folder), environment.get("PYTHONPATH")])
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}
