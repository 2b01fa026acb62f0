"""Certificates: issuing, checking and comparing them. docs/certification.md describes them."""

from conformance.commands.certify.document import Certificate, load_document, report_of

__all__ = ["Certificate", "load_document", "report_of"]
