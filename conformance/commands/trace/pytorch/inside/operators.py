"""What the recorder knows of an operator: its schema, and what schemas do not say."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch

# How an operator uses a tensor.
READS, UPDATES, OVERWRITES, MEASURES = "reads", "updates", "overwrites", "measures"


def _names(text: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in text.split())


_ALLOCATE = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_GROW = _names("resize_ resize_as_")
_OVERWRITE_SELF = _names(
    "copy_ fill_ zero_ bernoulli_ uniform_ normal_ random_ exponential_ geometric_ cauchy_ log_normal_ "
    "_foreach_zero_ _foreach_copy_"
)
_MEASURE_SELF = _names(
    "empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty new_empty_strided "
    "new_zeros new_ones new_full _new_zeros_with_same_feature_meta"
)
_MEASURE_ALL = _names(
    "set_ resize_ resize_as_ is_same_size is_pinned is_set_to _has_same_storage_numel record_stream "
    "sym_size sym_stride sym_numel sym_storage_offset size stride dim numel is_contiguous "
    "_has_compatible_shallow_copy_type"
)
_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes")
# Under inference_mode these arrive whole, and their schemas say "view" though they may convert.
_CONVERSIONS = _names("to")

# These only move elements, so that unset ones stay unset. The arguments in DATA hold the elements.
COPIES = _names("clone _to_copy to type_as contiguous _pin_memory")
_MOVES = COPIES | _names(
    "copy_ cat stack index index_select gather flip roll repeat constant_pad_nd where index_put index_put_ "
    "_index_put_impl_ index_copy index_copy_ index_fill index_fill_ masked_fill masked_fill_ masked_scatter "
    "masked_scatter_ scatter scatter_ slice_scatter select_scatter reshape flatten "
    "masked_select take embedding tril tril_ triu triu_ concat concatenate hstack vstack dstack tile pad"
)
DATA = frozenset({"self", "src", "source", "tensors", "values", "value", "other", "weight", "out"})

# Like pointwise operators and reductions, these compute from every element that they are given.
_READ_ALL = _names("nonzero argwhere sort argsort topk kthvalue median mode _unique2 unique_consecutive")
_TAGS_THAT_READ_ALL = {"pointwise", "reduction"}

# Batch normalisation updates these, though its schemas do not say so.
_STATISTICS = ("running_mean", "running_var")

# Results that an operator leaves partly unwritten, for its own backward pass to read.
_WORKSPACES = {
    "aten.mkldnn_rnn_layer": (3,),
    "aten._cudnn_rnn": (3,),
    "aten.miopen_rnn": (3,),
    "aten.cudnn_batch_norm": (3,),
    "aten._batch_norm_with_update": (3,),
    "aten._ctc_loss": (1,),
    "aten._embedding_bag": (1, 2, 3),
    "aten._embedding_bag_forward_only": (1, 2, 3),
    "aten._scaled_dot_product_flash_attention": (6, 7),
    "aten._scaled_dot_product_efficient_attention": (1, 2, 3),
    "aten._scaled_dot_product_cudnn_attention": (6, 7),
}


class Operator(NamedTuple):
    name: str
    family: str  # its name without the overload
    uses: dict[str, str]  # for each parameter, in order
    results: tuple[str | None, ...]  # their names, or None for one that is an argument too
    workspaces: tuple[int, ...]
    allocates: bool
    grows: bool
    is_view: bool
    moves: bool
    updates_all: bool  # it writes every element of what it updates
    reads_all: bool
    may_draw: bool


def _use_of(func: Any, family: str, parameter: Any) -> str:
    is_first = parameter.name == "self"
    if (
        family in _MEASURE_ALL
        or torch.Tag.inplace_view in func.tags
        or (is_first and family in _MEASURE_SELF)
    ):
        return MEASURES
    if parameter.is_out or (is_first and family in _OVERWRITE_SELF):
        return MEASURES if family in _ALLOCATE else OVERWRITES
    is_written = parameter.alias_info and parameter.alias_info.is_write
    return UPDATES if is_written or parameter.name in _STATISTICS else READS


def _reads_all(family: str) -> bool:
    """Looks at the form that is not in place too, since only that one may have the tag."""
    plain = getattr(torch.ops.aten, family.removeprefix("aten.").removesuffix("_"), None)
    tags = {tag.name for name in plain.overloads() for tag in getattr(plain, name).tags} if plain else set()
    return family in _READ_ALL or bool(tags & _TAGS_THAT_READ_ALL)


@cache
def operator_of(func: Any) -> Operator:
    schema, family = func._schema, str(func.overloadpacket)
    uses = {parameter.name: _use_of(func, family, parameter) for parameter in schema.arguments}
    is_single = len(schema.returns) == 1
    results = tuple(
        None
        if r.alias_info and r.alias_info.is_write
        else r.name or ("result" if is_single else f"result{n}")
        for n, r in enumerate(schema.returns)
    )
    is_seeded = torch.Tag.nondeterministic_seeded in func.tags or "generator" in uses
    moves = family in _MOVES and "reduce" not in uses
    return Operator(
        name=str(func),
        family=family,
        uses=uses,
        results=results,
        workspaces=_WORKSPACES.get(family, ()),
        allocates=family in _ALLOCATE and "out" not in uses,
        grows=family in _GROW,
        is_view=(bool(func.is_view) and family not in _CONVERSIONS) or family in _VIEWS,
        moves=moves,
        updates_all=torch.Tag.pointwise in func.tags or family.startswith("aten._foreach_"),
        reads_all=func.namespace == "aten" and not moves and _reads_all(family),
        may_draw=is_seeded or func.namespace != "aten",
    )
