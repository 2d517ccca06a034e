"""Fast oriented object detection in satellite, aerial and drone imagery."""

from skysift import ops
from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.errors import SkysiftError

__all__ = ["Detections", "Detector", "SkysiftError", "ops"]
