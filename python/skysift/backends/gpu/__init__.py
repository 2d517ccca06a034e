"""The device pipeline, its drivers, and the `cuda` back end."""
