"""The IR and the op library. Private: the public names are those of `conformance` itself."""

from conformance.ops.library import table  # noqa: F401 - it fills the vocabulary that `Value` draws on
