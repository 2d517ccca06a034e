"""Charts, tables and pictures."""
