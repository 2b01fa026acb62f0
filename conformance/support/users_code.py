"""Runs users' Python: libraries, defendants and implementations. It has the user's own rights."""

import ast
import ctypes
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np

from conformance.support.errors import UsageError, quoted

_PACKAGE = Path(__file__).parents[1]
_OURS = tuple(f"{folder}{os.sep}" for folder in (_PACKAGE, *map(Path.resolve, _PACKAGE.iterdir())))
_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib")), "<")
_REDIRECTING = threading.RLock()  # two threads would each restore the other's descriptor

_Answer = TypeVar("_Answer")


def _flush_stdout() -> None:
    if sys.__stdout__:
        sys.__stdout__.flush()
    ctypes.CDLL(None).fflush(None)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Sends standard output to standard error. It moves the descriptor too, for C code and children."""
    with _REDIRECTING:
        _flush_stdout()
        saved = os.dup(1)
        try:
            os.dup2(2, 1)
            with redirect_stdout(sys.stderr):
                yield
        finally:
            _flush_stdout()
            os.dup2(saved, 1)
            os.close(saved)


def place_of(error: BaseException, origin: str = "") -> str:
    """Gives the file and line of an exception: the last in `origin`, or else the last in the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [(frame.filename, frame.lineno) for frame in frames]
    lines += [(str(error.filename), error.lineno)] if isinstance(error, SyntaxError) else []
    own = [line for line in lines if line[0] == origin]
    own = own or [line for line in lines if not line[0].startswith((*_OURS, *_INSTALLED))]
    return "{}:{}".format(*own[-1]) if own and own[-1][1] else origin


class UsersFault(UsageError):
    """A fault in a user's code, whose message names its place already."""


class _Ours(BaseException):
    """Carries an exception through a user's code, which must neither catch it nor be blamed for it."""


def lent(function: Callable[..., _Answer]) -> Callable[..., _Answer]:
    """Wraps a function of ours that a user's code will call, such as one that runs a device."""

    def wrapped(*arguments: object) -> _Answer:
        try:
            return function(*arguments)
        except Exception as error:
            if isinstance(error, UsageError) and not isinstance(error, UsersFault):
                raise  # the caller's slip, which is told with the caller's line
            raise _Ours(error) from None

    return wrapped


@contextmanager
def users_code(origin: object, what: str) -> Iterator[None]:
    """Runs a user's code. What it prints stays out of a JSON report, and what it raises is one line."""
    try:
        with _stdout_to_stderr(), np.errstate(all="ignore"):
            yield
    except _Ours as carrier:
        raise carrier.args[0] from None
    except UsersFault:
        raise
    except UsageError as error:
        raise UsersFault(f"{place_of(error, str(origin))}: {what}: {error}") from None
    except (Exception, SystemExit) as error:
        cause = quoted(error.msg if isinstance(error, SyntaxError) else str(error), 200)
        place = place_of(error, str(origin))
        raise UsersFault(f"{place}: {what} raised {type(error).__name__}: {cause}") from None


def run_file(path: Path, source: str, name: str) -> ModuleType:
    """Runs a file's text as the module `name`. As for a script, the files beside it are imported first."""
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses look their module up
    sys.path[:] = dict.fromkeys([str(path.resolve().parent), *sys.path])
    with users_code(path, "loading it"):
        tree = ast.parse(source, str(path))
        exec(compile(tree, str(path), "exec"), vars(module))
    _refuse_repeated_keys(path, tree)
    return module


def _refuse_repeated_keys(path: Path, tree: ast.AST) -> None:
    """Refuses a repeated key. Python keeps the last, and the others' functions would go untried."""
    for literal in (node for node in ast.walk(tree) if isinstance(node, ast.Dict)):
        seen = set()
        for key in literal.keys:
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                if key.value in seen:
                    raise UsageError(f"{path}:{key.lineno}: the key {quoted(key.value)} is repeated")
                seen.add(key.value)
