"""Certificates: issuing, checking and comparing them. docs/certification.md describes them."""
