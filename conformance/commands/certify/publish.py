"""`python -m conformance.commands.certify.publish` updates the shipped schema and list of scopes."""

import json
from pathlib import Path
from typing import Any

import msgspec

from conformance.commands.certify.document import FORMAT, Certificate
from conformance.commands.certify.scope import release_scopes
from conformance.support.files import write_atomically

SCHEMA = Path(__file__).parent / f"certificate-{FORMAT}.schema.json"


def schema() -> dict[str, Any]:
    parts = json.loads(json.dumps(msgspec.json.schema(Certificate)))  # a default may be a tuple
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **parts}


if __name__ == "__main__":
    write_atomically(SCHEMA, json.dumps(schema(), indent=1).encode() + b"\n")
    release_scopes()
