"""Opening rasters, photos, video and arrays."""
