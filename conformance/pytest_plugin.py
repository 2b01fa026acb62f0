"""The `conformance_backend` fixture. Every pytest run loads this, so it imports the rest only when used."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from conformance.backends.interface import Backend

_FIXTURE = "conformance_backend"
_MARK = "conformance_backends"
_SETTINGS = {
    "backend": "A backend that conformance_backend must give; repeatable. Default: all found.",
    "icd": "Use just this OpenCL driver for conformance_backend; repeatable.",
}
# By selector, or None for all that are found: each backend under its id, or why it cannot be had.
_OPENED = pytest.StashKey[dict[str | None, dict[str, "Backend | str"]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, purpose in _SETTINGS.items():
        parser.getgroup("conformance").addoption(f"--conformance-{name}", action="append", help=purpose)
        parser.addini(f"conformance_{name}s", purpose, type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARK}(*selectors): what {_FIXTURE} must give this test")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE in metafunc.fixturenames:
        selectors = _marked(metafunc.definition) or _setting(metafunc.config, "backend") or [None]
        found = {name: x for selector in selectors for name, x in _opened(metafunc.config, selector).items()}
        metafunc.parametrize(_FIXTURE, found.values(), ids=list(found), indirect=True)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fails a test whose marks ask for something that it would not be given."""
    for mark in item.iter_markers():
        if mark.name == _FIXTURE:
            pytest.fail(f"the mark is called {_MARK}, not {_FIXTURE}", pytrace=False)
        if mark.name == _MARK and (mark.kwargs or not mark.args):
            pytest.fail(
                f'{_MARK} takes one or more selectors and no keyword, as in {_MARK}("cuda")', pytrace=False
            )
    call = getattr(item, "callspec", None)
    if any(mark.name == _MARK for mark in getattr(call, "marks", ())):
        pytest.fail(f"{_MARK} marks a test, a class or a module, and not one parameter", pytrace=False)
    if _FIXTURE not in getattr(call, "params", ()):
        for selector in _marked(item):
            for backend in _opened(item.config, selector).values():
                if isinstance(backend, str):
                    pytest.fail(backend, pytrace=False)


def _marked(node: pytest.Item) -> Sequence[str | None]:
    """Gives the selectors of every mark, those of the class and the module included."""
    return [str(selector) for mark in node.iter_markers(_MARK) for selector in mark.args]


@pytest.fixture
def conformance_backend(request: pytest.FixtureRequest) -> Backend:
    """Gives each backend in turn, open. One that is required and absent fails; nothing is skipped."""
    backend: Backend | str = request.param
    if isinstance(backend, str):
        pytest.fail(backend, pytrace=False)
    return backend


def _setting(config: pytest.Config, name: str) -> list[str]:
    return list(config.getoption(f"conformance_{name}") or config.getini(f"conformance_{name}s"))


def _opened(config: pytest.Config, selector: str | None) -> dict[str, Backend | str]:
    opened = config.stash.setdefault(_OPENED, {})
    if selector not in opened:
        config.add_cleanup((cleanup := ExitStack()).close)
        opened[selector] = _open(selector, _setting(config, "icd"), cleanup)
    return opened[selector]


def _open(selector: str | None, icds: list[str], cleanup: ExitStack) -> dict[str, Backend | str]:
    from conformance.backends.interface import Options
    from conformance.backends.selection import open_backends, required
    from conformance.support.errors import UsageError

    icds = icds if not selector or selector.startswith("opencl") else []
    try:
        selection = cleanup.enter_context(
            open_backends([] if selector is None else [selector], Options(tuple(icds)))
        )
    except UsageError as error:
        return {selector or "backends": str(error)}
    found: dict[str, Backend | str] = {backend.id: backend for backend in selection.backends}
    absent = required(selection.missing, named=selection.named, icds=icds)
    for missing in (*absent, *(missing for missing in selection.missing if missing.is_finding)):
        found[missing.backend] = f"{missing.backend} is required and unavailable: {missing.message}"
    if not selection.named and not selection.has_real_device:
        found["device"] = "no real device was found; `conformance backends` says why"
    return found
