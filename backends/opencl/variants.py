"""The other builds that `check` may ask of an OpenCL driver, and what the driver tells of sub-groups."""

from typing import NamedTuple

from conformance.backends.source import Signature, Source

UNOPTIMISED = "unoptimised"  # among a source's loosenings
GROUPS_ONLY = "CONFORMANCE_MIRROR_GROUPS_ONLY"  # among a mirrored source's defines: lanes keep their order

_IDS = {
    "group_id(uint d)": "get_num_groups(d) - 1 - get_group_id(d)",
    "local_id(uint d)": "{local}",
    "from_offset_id(uint d)": "conformance_group_id(d) * get_local_size(d) + conformance_local_id(d)",
    "global_id(uint d)": "get_global_offset(d) + conformance_from_offset_id(d)",
    **{
        f"{space}_linear_id(void)": f"(conformance_{own}_id(2) * get_{space}_size(1) "
        f"+ conformance_{own}_id(1)) * get_{space}_size(0) + conformance_{own}_id(0)"
        for space, own in (("local", "local"), ("global", "from_offset"))
    },
}


class SubGroups(NamedTuple):
    size: int = 0  # in the kernel's largest group, or 0 if the driver does not say
    extensions: tuple[str, ...] = ()


class OpenCLSignature(Signature):
    sub_groups: SubGroups


def mirror_lines(source: Source) -> list[str]:
    """Gives the lines that make groups, and the threads in each, count from the other end."""
    if not source.mirrored:
        return []
    local = "get_local_size(d) - 1 - " * (GROUPS_ONLY not in source.defines) + "get_local_id(d)"
    lines = [
        f"static inline size_t conformance_{head} {{ return {value.format(local=local)}; }}"
        for head, value in _IDS.items()
    ]
    names = [head.partition("(")[0] for head in _IDS if not head.startswith("from_offset")]
    return [*lines, *(f"#undef get_{name}\n#define get_{name} conformance_{name}" for name in names)]
