"""A certificate's canonical bytes, and their hash and signature."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

import msgspec

from conformance.commands.certify.document import Certificate

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_SEAL = ("sha256", "signature")


def canonical(value: Any) -> bytes:
    """Encodes ASCII JSON with sorted keys and no spaces. 120.0 is written 120, as other tools save it."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: _whole_if_it_is(float(text)))
    return json.dumps(plain, sort_keys=True, separators=(",", ":")).encode()


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() else number


def content_of(document: dict[str, Any]) -> bytes:
    """Encodes what is sealed. It takes the JSON as read, so that unknown fields are covered too."""
    return canonical({name: value for name, value in document.items() if name not in _SEAL})


def is_intact(document: dict[str, Any]) -> bool:
    return bool(hashlib.sha256(content_of(document)).hexdigest() == document["sha256"])


def sealed(certificate: Certificate, key: "Ed25519PrivateKey | None") -> Certificate:
    signer = key.public_key().public_bytes_raw().hex() if key else None
    named = msgspec.structs.replace(certificate, signer=signer)
    content = content_of(msgspec.to_builtins(named))
    signature = key.sign(content).hex() if key else None
    return msgspec.structs.replace(named, sha256=hashlib.sha256(content).hexdigest(), signature=signature)
