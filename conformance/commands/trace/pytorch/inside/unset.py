"""Fills new memory with a poison, and keeps track of the bytes that nobody has written since."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from .digests import is_dense

_LAST_SALT = "f" * 16
_PAYLOAD = 0x2B  # which tells the poison from a NaN in the data


class _Shadow(NamedTuple):
    """Lies on the host, with an element for each byte of a storage."""

    unset: Any
    poison: Any  # what an unset byte holds until someone writes it


def _bytes_of(tensor: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _under(tensor: Any, flat: Any) -> Any:
    """Views what lies under a tensor, with a last axis for the bytes of an element."""
    width = tensor.element_size()
    strides = [stride * width for stride in tensor.stride()]
    return flat.as_strided([*tensor.shape, width], [*strides, 1], tensor.storage_offset() * width)


def _poison_for(dtype: Any, salt: str) -> Any:
    """Gives the bytes to repeat. Floats are ordinary numbers, but NaN under the last salt."""
    noise = hashlib.sha256(salt.encode()).digest()
    if salt == "zero" or (dtype is torch.bool and int(salt, 16) & 1):
        return torch.zeros(1, dtype=torch.uint8)
    if (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1:
        number = (-1) ** int(salt[-1], 16) * (1000 + int.from_bytes(noise[:6], "little") / 2**35)
        number *= 2**24 if dtype.to_real().itemsize > 2 else 1  # so that data seldom has this very value
        word = torch.tensor([float("nan") if salt == _LAST_SALT else number]).to(dtype.to_real())
        word = word.view(torch.uint8)
        word[0] |= _PAYLOAD * (salt == _LAST_SALT)
        return word
    return torch.tensor([2 + byte % 253 for byte in noise[:8]], dtype=torch.uint8)


def _bridged(changed: Any) -> Any:
    """Narrow data now and then equals the poison, so an element between two changed ones is written too."""
    edge = torch.ones(2, dtype=torch.bool)
    wide = torch.cat([edge, changed.flatten(), edge])
    return changed | ((wide[:-4] | wide[1:-3]) & (wide[3:-1] | wide[4:])).view(changed.shape)


class Memory:
    """The unset bytes of a process's storages. A storage that is written throughout costs nothing."""

    def __init__(self, salt: str) -> None:
        self.salt, self._poisons = salt, dict[object, Any]()
        self._shadows: WeakKeyDictionary[Any, _Shadow] = WeakKeyDictionary()

    def is_watched(self, tensor: Any) -> bool:
        return bool(self._shadows) and is_dense(tensor) and tensor.untyped_storage() in self._shadows

    def _shadow_of(self, tensor: Any) -> _Shadow:
        storage = tensor.untyped_storage()
        old, size = self._shadows.get(storage), storage.nbytes()
        if old and len(old.unset) == size:
            return old
        new = _Shadow(torch.zeros(size, dtype=torch.bool), torch.empty(size, dtype=torch.uint8))
        for part, kept in zip(new, old or (), strict=False):
            part[: len(kept)] = kept[:size]
        self._shadows[storage] = new
        return new

    def fill(self, tensor: Any, start: int = 0) -> None:
        """Poisons a tensor's storage from a byte onwards."""
        if not is_dense(tensor) or (size := tensor.untyped_storage().nbytes()) <= start:
            return
        if (word := self._poisons.get(tensor.dtype)) is None:
            word = self._poisons[tensor.dtype] = _poison_for(tensor.dtype, self.salt)
        poison = word.repeat(size // len(word) + 1)[start:size]
        _bytes_of(tensor)[start:] = poison
        if self.salt != "zero":
            shadow = self._shadow_of(tensor)
            shadow.unset[start:], shadow.poison[start:] = True, poison

    def look(self, tensor: Any) -> tuple[Any, Any] | None:
        """Gives which of a tensor's bytes are unset, and its bytes with zeros for those, if there are any."""
        if not self.is_watched(tensor) or not tensor.numel():
            return None
        shadow = self._shadow_of(tensor)
        if not (unset := _under(tensor, shadow.unset)).any():
            return None
        # NumPy, a file or a kernel that is no operator may have written it.
        contents = _under(tensor, _bytes_of(tensor)).cpu()
        changed = ((contents != _under(tensor, shadow.poison)) & unset).any(-1)
        if changed.any():
            written = _bridged(changed) if tensor.element_size() < 4 else changed
            self.mark(tensor, unset.any(-1) & ~written)
            if not unset.any():
                return None
        return unset, contents.masked_fill(unset, 0)

    def holds_poison(self, tensor: Any) -> bool:
        """Says whether an element is surely unset. One that is False may have been written by NumPy."""
        shadow = self._shadow_of(tensor)
        return bool((_under(tensor, shadow.unset) & (_under(tensor, shadow.poison) != 0)).any())

    def unset_elements(self, tensor: Any) -> Any:
        found = self.look(tensor)
        return found[0].any(-1) if found else torch.zeros(tensor.shape, dtype=torch.bool)

    def mark(self, tensor: Any, unset: Any = None) -> None:
        """Notes that a tensor has been written, except for the elements in `unset`."""
        if is_whole := unset is None or not unset.any():
            if not self.is_watched(tensor):
                return
            if tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes():
                self._shadows.pop(tensor.untyped_storage(), None)
                return
        elif not is_dense(tensor):
            return
        shadow = self._shadow_of(tensor)
        # An expanded tensor cannot be written, but one copy of its elements can.
        one = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        _under(tensor, shadow.unset)[one] = False if is_whole else unset[one].unsqueeze(-1)
        if not is_whole:
            _under(tensor, shadow.poison)[one] = _under(tensor, _bytes_of(tensor))[one]
        elif not shadow.unset.any():
            self._shadows.pop(tensor.untyped_storage(), None)
