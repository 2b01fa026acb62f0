"""Stored cases and pinned digests, and their readers. Private, like every subpackage."""
