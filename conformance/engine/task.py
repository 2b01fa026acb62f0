"""The unit of work, and the bundles in which it is handed out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

HOST = "host"  # in place of a backend, for work that needs no device


@dataclass(frozen=True, eq=False)
class Task:
    """One check of one target on one backend. It is plain data, which its plan can carry out anywhere."""

    check: str
    target: str  # an op's id, a stored program's origin, or a kernel's name
    backend: str = HOST
    part: Any = None  # whatever else the plan needs, such as a range of inputs

    def __str__(self) -> str:
        return f"{self.check} {self.target} on {self.backend}"


class Bundle(NamedTuple):
    """Tasks that run in order in one process. No bundle's answers depend on any other bundle."""

    tasks: tuple[Task, ...]
    seconds: float = 0.0  # a rough guess, so that long work starts first and short work starts no process
    group: str = ""  # bundles of one group share kernels or inputs, so one process takes them if it can
