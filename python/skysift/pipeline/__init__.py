"""From options to boxes: scale passes, windows, the back end and the merge."""
