"""Starts the recorder once the program has imported torch, and runs the sitecustomize that this one hides."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False  # every Python of the command loads this, and typing is slow to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Finder:
    """Leaves the finding of torch to the other finders, and stands in for its loader once."""

    is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__spec__"].loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        _start()


def _start() -> None:
    import_module("_conformance_torch.channel").record_process()


if __name__ == "sitecustomize":
    import_module("_conformance_torch")  # while its folder is still on the path
    if "torch" in sys.modules:
        _start()
    else:
        sys.meta_path.insert(0, _Finder())
    sys.path[:] = [folder for folder in sys.path if folder != __file__.rpartition("/")[0]]
    _this = sys.modules.pop(__name__)
    if find_spec(__name__):
        import_module(__name__)
    else:
        sys.modules[__name__] = _this
