"""What runs programs. Private: the public names are those of `conformance` itself."""
