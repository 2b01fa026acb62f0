"""Ed25519 keys and signatures. Nothing else needs the cryptography package."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from conformance.commands.certify.seal import content_of
from conformance.support.errors import UsageError
from conformance.support.files import check_writable, read_text, write_atomically

_PEM = serialization.Encoding.PEM


def is_signed_by(document: dict[str, Any], signer: str) -> bool:
    try:
        signature = bytes.fromhex(document["signature"] or "")
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer)).verify(signature, content_of(document))
    except (InvalidSignature, ValueError):
        return False
    return bool(signature.hex() == document["signature"])  # the one field that nothing else covers


def spelled(key: Ed25519PublicKey) -> str:
    return key.public_bytes_raw().hex()


def public_path(private: Path) -> Path:
    return Path(f"{private}.pub")


def generate_keys(path: Path) -> str:
    """Writes a new pair of keys, or neither, and gives the public key in hex."""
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
    """Reads a public key, and gives it in hex, as a certificate names its signer."""
    pem = _pem_of(path)
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        hint = f"; it is a private one, so try {public_path(path)}" if b"PRIVATE KEY" in pem else ""
        raise UsageError(f"{path}: is not an Ed25519 public key in PEM{hint}")
    return spelled(key)
