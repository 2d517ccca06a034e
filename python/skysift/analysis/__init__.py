"""What is made of detections: zones and counts, merged surveys, and tracks."""
