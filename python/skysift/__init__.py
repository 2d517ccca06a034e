"""Fast oriented object detection in satellite, aerial and drone imagery."""

from skysift import ops
from skysift.core.detections import Detections
from skysift.detector import Detector
from skysift.errors import SkysiftError
from skysift.pipeline.options import Options

__version__ = "0.2.0"
__all__ = ["Detections", "Detector", "Options", "SkysiftError", "ops"]
