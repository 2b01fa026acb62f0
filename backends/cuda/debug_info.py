"""Reads the names of a kernel's parameters from the DWARF in the PTX of a debug build."""

import re
from collections.abc import Iterator
from io import BytesIO

_SUBPROGRAM, _FORMAL_PARAMETER = 0x2E, 0x05
_NAME, _LINKAGE_NAMES = 0x03, (0x2007, 0x6E)
_HEADER_BYTES = 11  # of a unit, in DWARF 2 to 4

# The forms of attributes: those of a fixed size, and the blocks by the size of their length.
_FIXED = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 8, 0x11: 1, 0x12: 2, 0x13: 4}
_FIXED |= {0x14: 8, 0x17: 4, 0x19: 0}
_BLOCKS = {0x03: 2, 0x04: 4, 0x0A: 1}
_STRING, _NUMBERS, _LONG_BLOCKS = 0x08, (0x0D, 0x0F, 0x15), (0x09, 0x18)


def parameter_names(ptx: str, entry: str) -> list[str]:
    """Gives the names in order, with an empty one for a parameter that has none. They are only labels."""
    names: list[str] = []
    inside = None  # the depth of the kernel's own entry
    for depth, tag, texts in _entries(ptx):
        if inside is None:
            linked = next((texts[key] for key in (*_LINKAGE_NAMES, _NAME) if key in texts), None)
            inside = depth if (tag, linked) == (_SUBPROGRAM, entry) else None
        elif depth <= inside:
            break
        elif (depth, tag) == (inside + 1, _FORMAL_PARAMETER):
            names.append(texts.get(_NAME, ""))
    return names


def _entries(ptx: str) -> Iterator[tuple[int, int, dict[int, str]]]:
    """Gives each entry's depth, tag and strings. It stops at a form that it does not know."""
    table, abbreviations = _section(ptx, "abbrev"), {}
    while code := _number(table):
        tag, has_children = _number(table), _number(table)
        abbreviations[code] = tag, has_children, list(iter(lambda: (_number(table), _number(table)), (0, 0)))
    data, depth = _section(ptx, "info"), 0
    data.seek(_HEADER_BYTES)
    while (code := _number(data)) in abbreviations or (not code and depth > 0):
        if not code:
            depth -= 1
            continue
        (tag, has_children, attributes), texts = abbreviations[code], {}
        for attribute, form in attributes:
            if form == _STRING:
                text = b"".join(iter(lambda: data.read(1).strip(b"\0"), b""))
                texts[attribute] = text.decode(errors="replace")
            elif form in _NUMBERS:
                _number(data)
            elif form in _LONG_BLOCKS:
                data.read(_number(data))
            elif form in _BLOCKS:
                data.read(int.from_bytes(data.read(_BLOCKS[form]), "little"))
            elif form in _FIXED:
                data.read(_FIXED[form])
            else:
                return
        yield depth, tag, texts
        depth += has_children


def _section(ptx: str, name: str) -> BytesIO:
    """Assembles a section's data. An address becomes zero."""
    section = re.search(rf"\.section\s+\.debug_{name}\s*\{{([^}}]*)", ptx)
    return BytesIO(
        b"".join(
            (int(value) if value.strip().isdecimal() else 0).to_bytes(int(bits) // 8, "little")
            for bits, values in re.findall(r"\.b(\d+)\s+([^\n/]+)", section[1] if section else "")
            for value in values.split(",")
        )
    )


def _number(data: BytesIO) -> int:
    """Reads an unsigned LEB128 number, or 0 at the end."""
    value = shift = 0
    while byte := data.read(1):
        value, shift = value | (byte[0] & 127) << shift, shift + 7
        if byte[0] < 128:
            break
    return value
