"""Digests of tensors' elements, and the text of other values."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Iterator
from typing import Any

import torch

UNSET = "unset"
MAX_TEXT = 200

_BYTES_OF_A_PIECE = 1 << 26
_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
_COMPRESSED = {
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_coo": ("_indices", "_values"),
}


class Unreadable(Exception):
    """A tensor whose elements the recorder cannot reach."""


def is_subclass(tensor: Any) -> bool:
    """Says whether a tensor's class gives operators a meaning of its own."""
    return type(tensor).__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_dense(tensor: Any) -> bool:
    """Says whether a tensor's elements lie in its storage, where its strides say."""
    is_odd = tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor._is_zerotensor()
    return tensor.layout is torch.strided and not (is_odd or is_subclass(tensor))


def _parts_of(tensor: Any) -> list[Any]:
    """Gives dense tensors that together hold all of a tensor."""
    if is_subclass(tensor):
        raise Unreadable(f"tensors of the subclass {type(tensor).__name__}")
    if tensor.is_meta or tensor._is_zerotensor():
        return []
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.int_repr(), tensor.dequantize()]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    return [getattr(tensor, name)() for name in _COMPRESSED[str(tensor.layout)]]


def _pieces_of(tensor: Any) -> Iterator[Any]:
    """Splits a tensor in C order, so that no copy of it is large."""
    if (size := tensor.numel() * tensor.element_size()) <= _BYTES_OF_A_PIECE:
        yield tensor
    elif len(tensor) == 1:
        yield from _pieces_of(tensor[0])
    else:
        for piece in tensor.split(max(1, len(tensor) * _BYTES_OF_A_PIECE // size)):
            yield from _pieces_of(piece)


def digest_of(tensor: Any, contents: Any = None) -> str:
    """Digests a tensor's type and its elements in C order, or the `contents` that stand in for them."""
    digest = hashlib.sha256(str(tensor.dtype).encode())
    if contents is None and not is_dense(tensor):
        digest.update(repr([(part.shape, digest_of(part)) for part in _parts_of(tensor)]).encode())
    elif tensor.numel():
        # Operators refuse a storage that was freed under its tensor, and reading it would crash.
        if not tensor.untyped_storage().nbytes():
            raise Unreadable("tensors whose storage has been freed")
        for piece in _pieces_of(tensor if contents is None else contents):
            plain = piece.cpu().resolve_conj().resolve_neg().contiguous()
            address = plain.const_data_ptr() if hasattr(plain, "const_data_ptr") else plain.data_ptr()
            digest.update((ctypes.c_char * plain.nbytes).from_address(address))
    return digest.hexdigest()[:32]


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def text_of(value: object) -> str:
    """Spells a value that is no tensor. Of an object it gives only the class, which holds no address."""
    if isinstance(value, (list, tuple)):
        text = f"[{', '.join(map(text_of, value))}]"
    else:
        text = repr(value) if isinstance(value, _PLAIN) else type(value).__name__
    if len(text) > MAX_TEXT:
        return f"{text[: MAX_TEXT - 40]}... {digest_of_text(text)}"
    return text
