"""From boxes in frames to tracks and counts: camera motion, matching, smoothing, counting."""
