"""Reading and writing users' files: one place for encodings, size limits and atomic writes."""

import codecs
import json
import os
import secrets
from pathlib import Path
from typing import Any

from conformance.support.errors import UsageError, quoted

MAX_FILE_BYTES = 64 * 1024 * 1024


def path_of(value: object, what: str) -> Path:
    """Checks a path that was given in Python. An empty one would mean the current folder, or none at all."""
    name = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(name, str) or not name or "\0" in name:
        raise UsageError(f"{what} must be the path of a file, not {quoted(value)}")
    return Path(name)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    return decode_text(data, str(path))


def decode_text(data: bytes, origin: str) -> str:
    """Decodes UTF-8, -16 or -32, with or without a mark. Stray bytes stay visible, as in comments."""
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{origin}: is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)
    return codecs.decode(data, encoding, "replace").lstrip("\ufeff")


def parse_json(text: str, origin: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise UsageError(f"{origin}: the key {quoted(key)} appears twice in one object")
            members[key] = value
        return members

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise UsageError(f"{origin}:{error.lineno}:{error.colno}: is not JSON: {error.msg}") from None
    except RecursionError:
        raise UsageError(f"{origin}: is nested too deeply [rule: nesting]") from None
    except ValueError:
        raise UsageError(f"{origin}: holds a number with too many digits") from None


def check_header(document: Any, kind: str, newest: int, origin: str) -> dict[str, Any]:
    """Checks a stored JSON object's kind and version. Every one but the report states them."""
    if not isinstance(document, dict) or document.get("kind") != kind:
        raise UsageError(f'{origin}: is not a JSON object with "kind": "{kind}"')
    check_format(document, newest, origin)
    return document


def check_format(document: dict[str, Any], newest: int, origin: str) -> None:
    version = document.get("format")
    if type(version) is not int or version < 1:
        raise UsageError(f'{origin}: "format" must be a version number, not {quoted(version)}')
    if version > newest:
        raise UsageError(f"{origin}: has format {version}, but this release reads up to {newest}; upgrade")


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be written, before long work, so that a slip costs nothing."""
    try:
        if path.is_dir():
            raise UsageError(f"{path}: cannot be written: it is a folder")
        if not path.parent.is_dir():
            raise UsageError(f"{path}: cannot be written: there is no folder {path.parent}")
        if not os.access(path if is_stream(path) else path.parent, os.W_OK):
            raise UsageError(f"{path}: cannot be written: permission denied")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Says whether a path is added to, not replaced. /dev/stdout may lead to a user's log."""
    return path.is_char_device() or path.is_fifo() or str(path).startswith(("/dev/std", "/dev/fd/"))


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Leaves the old file or the new one, never a part. A device or pipe is written in place."""
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            if target.is_file():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
