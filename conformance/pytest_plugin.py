"""The `conformance_backend` fixture. Every pytest run loads this, so it imports the rest only when used."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from conformance.backends.interface import Backend

_FIXTURE = "conformance_backend"
_SETTINGS = {
    "backend": "A backend that conformance_backend must give; repeatable. Default: all found.",
    "icd": "Use just this OpenCL driver for conformance_backend; repeatable.",
}
# By selector, where "" is all that are found: each backend under its id, or the reason why it cannot be had.
_OPENED = pytest.StashKey[dict[str, dict[str, "Backend | str"]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, purpose in _SETTINGS.items():
        parser.getgroup("conformance").addoption(f"--conformance-{name}", action="append", help=purpose)
        parser.addini(f"conformance_{name}s", purpose, type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"conformance_backends(*selectors): what {_FIXTURE} must give this test"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("conformance_backends")
        selectors = [*map(str, marker.args if marker else ())] or _setting(metafunc.config, "backend") or [""]
        found = {name: x for selector in selectors for name, x in _opened(metafunc.config, selector).items()}
        metafunc.parametrize(_FIXTURE, found.values(), ids=list(found), indirect=True)


@pytest.fixture
def conformance_backend(request: pytest.FixtureRequest) -> Backend:
    """Each backend in turn, open. One that is required and absent fails the test; nothing is skipped."""
    backend: Backend | str = request.param
    if isinstance(backend, str):
        pytest.fail(backend, pytrace=False)
    return backend


def _setting(config: pytest.Config, name: str) -> list[str]:
    return list(config.getoption(f"conformance_{name}") or config.getini(f"conformance_{name}s"))


def _opened(config: pytest.Config, selector: str) -> dict[str, Backend | str]:
    opened = config.stash.setdefault(_OPENED, {})
    if selector not in opened:
        config.add_cleanup((cleanup := ExitStack()).close)
        opened[selector] = _open(selector, _setting(config, "icd"), cleanup)
    return opened[selector]


def _open(selector: str, icds: list[str], cleanup: ExitStack) -> dict[str, Backend | str]:
    from conformance.backends.interface import Options
    from conformance.backends.selection import open_backends
    from conformance.ops.errors import UsageError

    icds = icds if not selector or selector.startswith("opencl") else []
    try:
        selection = cleanup.enter_context(open_backends([selector] if selector else [], Options(tuple(icds))))
    except UsageError as error:
        return {selector or "backends": str(error)}
    found: dict[str, Backend | str] = {backend.id: backend for backend in selection.backends}
    for missing in selection.missing:
        if missing.broken or (not missing.optional and (selector or (icds and missing.backend == "opencl"))):
            found[missing.backend] = f"{missing.backend} is required and unavailable: {missing.message}"
    if not selector and not any(backend.device.is_real for backend in selection.backends):
        found["device"] = "no real device was found; `conformance backends` says why"
    return found
