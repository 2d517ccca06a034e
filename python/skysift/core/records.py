"""The kinds of number in settings and manifests. msgspec checks their ranges as it reads them."""

from __future__ import annotations

import sys
from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
