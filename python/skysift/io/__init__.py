"""Result files: one writer for each format."""
