"""What to build for one kind of GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.window import MAX_TILE
from skysift.errors import OptionError

RECIPES = Path(__file__).parent / "recipes"
ORIN = (8, 7)


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are for a card that has no recipe of its own."""

    compute_capability: tuple[Annotated[int, Meta(ge=0)], Annotated[int, Meta(ge=0)]]
    batch: Annotated[int, Meta(ge=1, le=1024)] = 4
    max_tile: Annotated[int, Meta(ge=256, le=MAX_TILE, multiple_of=SIZE_MULTIPLE)] = 2048
    workspace_mib: Annotated[int, Meta(ge=1, le=1 << 20)] = 2048

    @property
    def architecture(self) -> str:
        return "sm_{}{}".format(*self.compute_capability)


def default_recipe(compute_capability: tuple[int, int]) -> Recipe:
    """For the card in the machine. An Orin shares a small memory with its CPU, and so gets its own recipe."""
    return load_recipe("jetson-orin") if compute_capability == ORIN else Recipe(compute_capability)


def load_recipe(gpu: str) -> Recipe:
    """The shipped recipe of this name, or that in this TOML file. Raises `OptionError` if it is neither."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(gpu.lower(), Path(gpu))
    if not path.is_file():
        raise OptionError(f"there is no recipe for the GPU {gpu!r}: name one of {', '.join(shipped)}, or a TOML file")
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Recipe)
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not a recipe: {error}") from error
