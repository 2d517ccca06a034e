"""The HTTP service. Its modules need the [serve] extra."""
