"""Plain data: boxes, detections, georeferences and manifests."""
