"""Reads a user's defendants file. It is Python, and runs with the user's own rights."""

import ast
import ctypes
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

import numpy as np

from conformance.laws.defendants.faults import Defendant
from conformance.ops.ir.types import Array, bits_of
from conformance.ops.ir.vocabulary import op_hint
from conformance.ops.library.arrays.op import ArrayOp
from conformance.ops.library.protocol import AnyOp
from conformance.support.errors import UsageError, quoted

DefendantsByOp = dict[AnyOp, dict[str, Defendant]]

_MODULE = "conformance_defendants"
_FORM = '{"add.u32": {"name": function}}'


def _flush_stdout() -> None:
    if sys.__stdout__:
        sys.__stdout__.flush()
    ctypes.CDLL(None).fflush(None)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Sends standard output to standard error. It moves the descriptor too, for C code and children."""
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


@contextmanager
def _users_code(path: Path, what: str) -> Iterator[None]:
    """Runs a user's code. What it prints stays out of a JSON report, and what it raises is one line."""
    try:
        with _stdout_to_stderr(), np.errstate(all="ignore"):
            yield
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        place = f"{path}:{line}" if line else str(path)
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        raise UsageError(f"{place}: {what} raised {type(error).__name__}: {quoted(cause, 200)}") from None


class UserDefendant:
    """A user's function, held to the op's result type. It gets copies, so it may write to its operands."""

    def __init__(self, path: Path, op: AnyOp, name: object, function: object) -> None:
        self._path, self._op, self._what = path, op, f"the defendant {quoted(name)} of {op}"
        if not isinstance(name, str) or not name or not callable(function):
            raise UsageError(f"{path}: {self._what} must be a function, under a name that is a string")
        self.function = function

    def __call__(self, *operands: Array) -> Array:
        if isinstance(self._op, ArrayOp):
            return self._op.row_by_row(self._checked, operands)
        return self._checked(operands[0].shape, *operands)

    def _checked(self, shape: tuple[int, ...], *operands: Array) -> Array:
        with _users_code(self._path, self._what):
            result = self.function(*[x.copy() for x in operands])
        dtype = self._op.result.dtype
        if not isinstance(result, np.ndarray | np.generic):
            got = type(result).__name__
        elif (result.dtype, result.shape) != (dtype, shape):
            got = f"{result.dtype} with shape {result.shape}"
        else:
            return np.array(result)  # a copy: it may use its buffer again
        wanted = f"an array of {dtype} with shape {shape}"
        raise UsageError(f"{self._path}: {self._what} must return {wanted}, not {got}")

    def require_elementwise(self, operands: tuple[Array, ...], answers: Array) -> None:
        """Refuses a defendant whose wrong answer is not given again. No law can be blamed for missing it."""
        count = len(answers)
        for length in (1, count, count + 1, 1 << 13) if count else ():
            again = self(*[np.resize(x, length) for x in operands])
            if (bits_of(again) != bits_of(np.resize(answers, length))).any():
                cause = "the same operands gave another answer in another array"
                raise UsageError(f"{self._path}: {self._what} is not elementwise: {cause}")


def _refuse_repeated_keys(path: Path, tree: ast.AST) -> None:
    """Refuses a repeated key. Python keeps the last, and the others' defendants would go untried."""
    for literal in (node for node in ast.walk(tree) if isinstance(node, ast.Dict)):
        seen = set()
        for key in literal.keys:
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                if key.value in seen:
                    raise UsageError(f"{path}:{key.lineno}: the key {quoted(key.value)} is repeated")
                seen.add(key.value)


class UsersDefendants:
    """The defendants of one file. Another process that is sent them runs the same text for itself."""

    def __init__(self, path: Path, source: str, ops: Mapping[str, AnyOp]) -> None:
        self._recipe, self.by_op = (path, source, ops), _load(path, source, ops)

    def __call__(self, op: AnyOp) -> dict[str, Defendant]:
        return self.by_op[op]

    def __reduce__(self) -> tuple[object, ...]:
        return UsersDefendants, self._recipe


def _load(path: Path, source: str, ops: Mapping[str, AnyOp]) -> DefendantsByOp:
    module = ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.modules[_MODULE] = module  # dataclasses look their module up
    sys.path.append(str(path.resolve().parent))  # it may import the files beside it
    with _users_code(path, "loading it"):
        tree = ast.parse(source, str(path))
        exec(compile(tree, str(path), "exec"), vars(module))
    _refuse_repeated_keys(path, tree)
    table = vars(module).get("DEFENDANTS")
    if not isinstance(table, Mapping) or not table:
        raise UsageError(f"{path}: must set DEFENDANTS to a dict like {_FORM}, not {quoted(table)}")
    by_op: DefendantsByOp = {}
    for op_id, functions in table.items():
        if op_id not in ops:
            raise UsageError(f"{path}: unknown op {quoted(op_id)}{op_hint(str(op_id), ops)}")
        if not isinstance(functions, Mapping) or not functions:
            raise UsageError(f"{path}: DEFENDANTS[{op_id!r}] must name functions, as in {_FORM}")
        by_op[ops[op_id]] = {name: UserDefendant(path, ops[op_id], name, f) for name, f in functions.items()}
    return by_op
