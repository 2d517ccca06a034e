"""Detection as an HTTP service."""
