"""Describes one call of an operator, as the arguments of a launch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .digests import UNSET, Unreadable, digest_of, digest_of_text, is_dense, text_of
from .operators import COPIES, DATA, MEASURES, OVERWRITES, READS, UPDATES, Operator

if TYPE_CHECKING:
    from .session import Session

Fields = dict[str, Any]

_WORKSPACE = "workspace"  # in place of a digest


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Gives a list that holds tensors item by item, and anything else whole."""
    if isinstance(value, (list, tuple)) and any(isinstance(item, torch.Tensor) for item in value):
        yield from ((f"{name}[{n}]", item) for n, item in enumerate(value))
    else:
        yield name, value


def _mapped(change: Any, value: Any) -> Any:
    return [change(item) for item in value] if isinstance(value, (list, tuple)) else change(value)


def _is_filled_by_torch() -> bool:
    is_asked = torch.are_deterministic_algorithms_enabled()
    return bool(is_asked and torch.utils.deterministic.fill_uninitialized_memory)


class Call:
    """Looks at the arguments when it is made, before the operator runs, and again in `finish`."""

    def __init__(self, session: Session, func: Any, operator: Operator, args: Any, kwargs: Fields) -> None:
        self._session, self._memory, self._func, self._operator = session, session.memory, func, operator
        self._given = {**dict(zip(operator.uses, args, strict=False)), **kwargs}
        self.arguments: list[Fields] = []
        self._reads_poison = False
        self._tensors: list[tuple[Any, str, Fields]] = []
        for parameter, value in self._given.items():
            if parameter not in ("generator", "device"):
                for name, leaf in _leaves(parameter, value):
                    self._take(name, leaf, operator.uses[parameter])
        is_moving = operator.moves and not self._given.get("accumulate")
        is_watched = is_moving and any(self._memory.is_watched(tensor) for tensor, _, _ in self._tensors)
        self._moved = self._unset_elements() if is_watched else None
        self._size = args[0].untyped_storage().nbytes() if operator.grows and is_dense(args[0]) else None
        self._state = self._generator_state() if operator.may_draw else ""

    def _take(self, name: str, value: Any, use: str) -> None:
        if not isinstance(value, torch.Tensor):
            self.arguments.append({"role": "value", "name": name, "value": text_of(value)})
            return
        fields = self._described("buffer", name, value)
        self._tensors.append((value, use, fields))
        if use in (READS, MEASURES):
            fields["is_const"] = use == READS
        if use in (READS, UPDATES) and not self._operator.is_view:
            fields["before"], fields["has_unset"] = self._digest(value)
            if fields["has_unset"] and self._operator.reads_all:
                self._reads_poison |= self._memory.holds_poison(value)

    def _described(self, role: str, name: str, tensor: Any) -> Fields:
        self._session.use_device(tensor.device)
        fields = {"role": role, "name": name, "type": str(tensor.dtype).removeprefix("torch.")}
        if not tensor.is_nested:
            size = min(tensor.numel() * tensor.element_size(), (1 << 63) - 1)
            # A lazy module's parameter refuses to give its `shape`.
            fields.update(shape=list(tensor.size()), size=size)  # type: ignore[call-overload]
        self.arguments.append(fields)
        return fields

    def _digest(self, tensor: Any) -> tuple[str, bool]:
        """Gives a digest that sees no unset byte, and whether there is one."""
        if self._session.is_workspace(tensor):
            return _WORKSPACE, False
        try:
            if not (found := self._memory.look(tensor)):
                return digest_of(tensor), False
        except Unreadable as error:
            self._session.channel.unseen(f"the elements of {error} cannot be read")
            return "", False
        # One poison of booleans is False, so only their values, and not their state, are sure to agree.
        is_blank = tensor.dtype is not torch.bool and found[0].all()
        return UNSET if is_blank else digest_of(tensor, found[1]), True

    def _generator_state(self) -> str:
        if generator := self._given.get("generator"):
            return digest_of(generator.get_state())
        own = self._tensors[0][0].device if self._tensors else "cpu"
        device = torch.device(self._given.get("device") or own)
        if device.type in ("cpu", "meta"):
            return digest_of(torch.get_rng_state())
        return digest_of(torch.get_device_module(device).get_rng_state(device))

    def _unset_elements(self) -> Any:
        """Moves marks as the operator will move elements, and gives those that its output will have."""

        def marks(value: Any) -> Any:
            return self._memory.unset_elements(value) if isinstance(value, torch.Tensor) else False

        def on_host(value: Any) -> Any:
            return value.cpu() if isinstance(value, torch.Tensor) else value

        if self._operator.family in COPIES:
            return marks(self._given["self"])
        given = {name: _mapped(marks if name in DATA else on_host, x) for name, x in self._given.items()}
        if "out" in given:
            given["out"] = torch.zeros(0, dtype=torch.bool)
        try:
            return self._func(**given)
        except (RuntimeError, IndexError):
            return None  # the operator itself is about to refuse these arguments

    def refusal(self, error: str) -> Fields:
        """Describes an error as a result, since programs catch them, unless the poison may be its cause."""
        if any(fields.get("has_unset") for fields in self.arguments):
            return {"failure": error}
        for fields in self.arguments:
            fields.update({"after": fields["before"]} if "before" in fields else {})
        return {"arguments": [*self.arguments, {"role": "result", "name": "error", "value": error}]}

    def finish(self, returned: Any, thread: str) -> None:
        operator = self._operator
        outputs = returned if len(operator.results) > 1 else [returned]
        if self._given.get("non_blocking"):  # a copy to the host may still be under way
            for device in {tensor.device for tensor, _, _ in self._tensors if not tensor.is_meta}:
                torch.get_device_module(device).synchronize(device)
        if operator.allocates and not _is_filled_by_torch():
            self._memory.fill(returned)
        if self._size is not None and not _is_filled_by_torch():
            self._memory.fill(returned, self._size)
        if self._moved is not None:
            self._memory.mark(returned, self._moved)
        for position in operator.workspaces:
            self._session.add_workspace(outputs[position])
        for tensor, use, fields in self._tensors:
            if self._moved is None and (use == OVERWRITES or (use == UPDATES and operator.updates_all)):
                self._memory.mark(tensor)
            if use in (UPDATES, OVERWRITES):
                fields["after"] = self._digest(tensor)[0]
            elif "before" in fields:
                fields["after"] = fields["before"]
        # Attention without dropout, say, may draw and does not, so its generator is no input.
        if self._state and self._state != (state := self._generator_state()):
            drawn = self._session.drawn(thread, self._state, state)
            self.arguments.append({"role": "value", "name": "generator", "value": drawn})
        pairs = zip(operator.results, outputs, strict=False)
        results = [self._result(*leaf) for name, output in pairs if name for leaf in _leaves(name, output)]
        if self._reads_poison:
            # Two poisons may well give one answer, as to `x == 0`, where other leftovers would not.
            written = [fields for _, use, fields in self._tensors if use in (UPDATES, OVERWRITES)]
            for fields in (*written, *(each for each in self.arguments if each["role"] == "result")):
                fields["after"] = digest_of_text(fields.get("after", "") + self._memory.salt)
        if operator.is_view and self._tensors:
            # A view depends only on the elements that it shows, and its base may be a whole data set.
            fields = self._tensors[0][2]
            fields["before"] = fields["after"] = (
                results[0] if len(results) == 1 else digest_of_text("".join(results))
            )

    def _result(self, name: str, value: Any) -> str:
        if not isinstance(value, torch.Tensor):
            self.arguments.append({"role": "result", "name": name, "value": text_of(value)})
            return ""
        fields, shown = self._described("result", name, value), value
        if self._operator.is_view and is_dense(value) and 0 in value.stride():
            shown = value[tuple(slice(None) if stride else slice(1) for stride in value.stride())]
        fields["after"] = digest = self._digest(shown)[0]
        return digest
