"""The side of a cluster that runs in its workers: devices kept open for a client, and tasks done on them."""

import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import xxhash
from msgspec.structs import replace

from conformance.backends.interface import Backend, Device, Missing, Options
from conformance.backends.selection import Selection, open_backends
from conformance.engine.executor import LOST, Reply, perform_here
from conformance.engine.plan import Plan
from conformance.engine.task import Task
from conformance.ops.digest import digest_of_digests
from conformance.support.errors import DeviceError, UsageError

_RELEASED = (".py", ".vec", ".json")  # the code, and the cases and pins that a worker replays


class Model(NamedTuple):
    """What the devices of a fleet have in common."""

    family: str
    device: Device
    builds: tuple[str, ...]  # of the driver's libraries: two builds may give one version number
    language_name: str


class Terms(NamedTuple):
    """Every task carries them, so that a worker which was started again can open its devices again."""

    client: str
    code: str
    selectors: Sequence[str]
    options: Options


@dataclass
class _Session:
    """What a worker keeps for one client."""

    cleanup: ExitStack = field(default_factory=ExitStack)
    selections: dict[tuple[Sequence[str], Options], Selection[Backend]] = field(default_factory=dict)
    models: dict[Backend, Model] = field(default_factory=dict)
    idle: dict[tuple[Options, Model], SimpleQueue[Backend]] = field(default_factory=dict)
    plan: Plan | None = None
    is_closed: bool = False


_SESSIONS: dict[str, _Session] = {}  # by client
_OPENING = threading.Lock()


@cache
def code_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Hashes the package. A version number would not tell two checkouts apart."""
    walk = sorted(os.walk(package, followlinks=True))
    files = [Path(at, name) for at, _, names in walk for name in sorted(names) if name.endswith(_RELEASED)]
    return digest_of_digests([file.read_text("utf-8", "replace") for file in files])


def _build_of(library: str) -> str:
    """Names a library by its contents, since each machine has its own paths. A bare name stays as it is."""
    digest = xxhash.xxh3_128()
    try:
        with Path(library).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except OSError:
        return library
    return digest.hexdigest()


def _session(terms: Terms) -> _Session:
    """Gives the client's session, with the backends of these terms open."""
    if terms.code != code_digest():
        raise UsageError("a worker has other code than the client; install the same release on both")
    with _OPENING:
        session, key = _SESSIONS.setdefault(terms.client, _Session()), (terms.selectors, terms.options)
        if session.is_closed:
            raise DeviceError("interrupted", "the run has ended")
        if key not in session.selections:
            session.selections[key] = session.cleanup.enter_context(open_backends(*key))
            for backend in session.selections[key].backends:
                builds = tuple(map(_build_of, backend.libraries))
                family = backend.id.partition(":")[0]
                model = session.models[backend] = Model(family, backend.device, builds, backend.language_name)
                session.idle.setdefault((terms.options, model), SimpleQueue()).put(backend)
        return session


def open_session(terms: Terms, clients: list[str]) -> tuple[dict[str, Model], list[Missing]]:
    for gone in _SESSIONS.keys() - set(clients):
        close_sessions(gone)
        _SESSIONS.pop(gone, None)
    selection = (session := _session(terms)).selections[terms.selectors, terms.options]
    return {backend.id: session.models[backend] for backend in selection.backends}, selection.missing


def close_sessions(client: str) -> None:
    """Closes a client's devices. The session stays, so that a task which comes late opens none."""
    session, _SESSIONS[client] = _SESSIONS.get(client, _Session()), _Session(is_closed=True)
    for backend in session.models:
        backend._interrupt()
    session.cleanup.close()


def perform_on_worker(
    terms: Terms, pickled_plan: bytes, model: Model | None, fleet: str, tasks: Sequence[Task]
) -> list[Reply]:
    """Carries out tasks on an idle device of this model, which goes by the fleet's name meanwhile."""
    session = _session(terms)
    with _OPENING:
        plan = session.plan = session.plan or pickle.loads(pickled_plan)
    if model is None:
        return list(perform_here(plan, {}, tasks))
    if (idle := session.idle.get((terms.options, model))) is None:
        raise DeviceError(LOST, "a worker was started again, and no longer has the same device")
    backend = idle.get()
    own_name, backend.id = backend.id, fleet
    try:
        replies = perform_here(plan, {tasks[0].backend: backend}, tasks)
        return [
            Reply(answer, tuple(replace(r, asked=fleet) for r in receipts)) for answer, receipts in replies
        ]
    finally:
        backend.id = own_name
        idle.put(backend)
