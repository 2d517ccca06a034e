"""What to build for one kind of GPU."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysift.core.manifest import SIZE_MULTIPLE
from skysift.core.records import typed
from skysift.core.window import MAX_TILE
from skysift.errors import OptionError

RECIPES = Path(__file__).parent / "recipes"
MAX_BATCH, MAX_WORKSPACE_MIB = 1024, 1 << 20


@dataclass(frozen=True)
class Recipe:
    """The defaults are for a card that has no recipe of its own."""

    compute_capability: tuple[int, int]
    batch: int = 4
    max_tile: int = 2048
    workspace_mib: int = 2048

    def __post_init__(self) -> None:
        if not 1 <= self.batch <= MAX_BATCH or not 1 <= self.workspace_mib <= MAX_WORKSPACE_MIB:
            raise ValueError(f"batch must be from 1 to {MAX_BATCH}, and workspace_mib from 1 to {MAX_WORKSPACE_MIB}")
        if not 256 <= self.max_tile <= MAX_TILE or self.max_tile % SIZE_MULTIPLE:
            raise ValueError(f"max_tile must be a multiple of {SIZE_MULTIPLE} from 256 to {MAX_TILE}")

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Recipe:
        if "compute_capability" not in fields:
            raise ValueError("it has no compute_capability")
        return typed(cls, fields)

    @property
    def architecture(self) -> str:
        return "sm_{}{}".format(*self.compute_capability)


def load_recipe(gpu: str) -> Recipe:
    """By a shipped recipe's name, or from a TOML file."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(gpu.lower(), Path(gpu))
    if not path.is_file():
        raise OptionError(f"there is no recipe for the GPU {gpu!r}: name one of {', '.join(shipped)}, or a TOML file")
    try:
        return Recipe.from_dict(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not a recipe: {error}") from error
