"""A reader for each label format."""
