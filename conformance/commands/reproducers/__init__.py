"""Failures as small programs that run without this package. docs/reproducers.md describes them."""

from conformance.commands.reproducers.export import INDEX, check_folder, export_reproducers

__all__ = ["INDEX", "check_folder", "export_reproducers"]
