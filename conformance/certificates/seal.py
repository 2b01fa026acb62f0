"""A certificate's canonical bytes, their hash and their signature, and the keys that make and check it."""

import hashlib
import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from conformance.certificates.document import Certificate
from conformance.ops.errors import UsageError
from conformance.ops.files import check_writable, read_text, write_atomically

_SEAL = ("sha256", "signature")
_PEM = serialization.Encoding.PEM


def canonical(value: Any) -> bytes:
    """ASCII JSON with sorted keys and no spaces. 120.0 is written 120, as other tools save it."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: _whole_if_it_is(float(text)))
    return json.dumps(plain, sort_keys=True, separators=(",", ":")).encode()


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() else number


def content_of(document: dict[str, Any]) -> bytes:
    """From the JSON as it was read, so that fields which this release does not know are covered too."""
    return canonical({name: value for name, value in document.items() if name not in _SEAL})


def is_intact(document: dict[str, Any]) -> bool:
    return bool(hashlib.sha256(content_of(document)).hexdigest() == document["sha256"])


def is_signed_by(document: dict[str, Any], signer: str) -> bool:
    try:
        signature = bytes.fromhex(document["signature"] or "")
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer)).verify(signature, content_of(document))
    except (InvalidSignature, ValueError):
        return False
    return bool(signature.hex() == document["signature"])  # the one field that nothing else covers


def sealed(certificate: Certificate, key: Ed25519PrivateKey | None) -> Certificate:
    named = msgspec.structs.replace(certificate, signer=spelled(key.public_key()) if key else None)
    content = content_of(msgspec.to_builtins(named))
    signature = key.sign(content).hex() if key else None
    return msgspec.structs.replace(named, sha256=hashlib.sha256(content).hexdigest(), signature=signature)


def spelled(key: Ed25519PublicKey) -> str:
    return key.public_bytes_raw().hex()


def public_path(private: Path) -> Path:
    return Path(f"{private}.pub")


def generate_keys(path: Path) -> str:
    """Write a new pair, or neither, and give the public key in hex."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    with ExitStack() as undo:
        for name, mode in ((path, 0o600), (public_path(path), 0o644)):
            _reserve(name, mode)
            undo.callback(name.unlink)
        umask = os.umask(0o077)  # so that the temporary file is private too
        try:
            write_atomically(path, private)
            write_atomically(public_path(path), public)
        finally:
            os.umask(umask)
        undo.pop_all()
    return spelled(key.public_key())


def _reserve(path: Path, mode: int) -> None:
    check_writable(path)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    except FileExistsError:
        raise UsageError(f"{path}: exists already, and a key is never written over anything") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None


def _pem_of(path: Path) -> bytes:
    return "\n".join(line.strip() for line in read_text(path).splitlines() if line.strip()).encode()


def load_private_key(path: Path) -> Ed25519PrivateKey:
    pem, key = _pem_of(path), None
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except TypeError:
        raise UsageError(f"{path}: is encrypted, and --key takes a key without a password") from None
    except (ValueError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, Ed25519PrivateKey):
        hint = "it is a public one" if b"PUBLIC KEY" in pem else "`keygen` makes one"
        raise UsageError(f"{path}: is not an Ed25519 private key in PEM; {hint}")
    return key


def load_public_key(path: Path) -> str:
    """In hex, as a certificate names its signer."""
    pem = _pem_of(path)
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        hint = f"; it is a private one, so try {public_path(path)}" if b"PRIVATE KEY" in pem else ""
        raise UsageError(f"{path}: is not an Ed25519 public key in PEM{hint}")
    return spelled(key)
