"""Claimed pairs of speed and accuracy, and whether measured runs bear them out."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from skysift.bench.table import label
from skysift.errors import InputError

MET, SHORT, NOT_COMPARABLE = "met", "short", "not comparable"
FIGURES = {"fps": "FPS", "map50": "mAP50", "f1": "F1"}
SELECTORS = ("model", "backend", "precision", "tile")
MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Claim:
    """docs/bench.md says what each field is."""

    name: str
    fps: float
    map50: float | None = None
    f1: float | None = None
    hardware: str | None = None
    data: str | None = None
    data_id: str | None = None
    model: str | None = None
    backend: str | None = None
    precision: str | None = None
    tile: int | None = None

    def __post_init__(self) -> None:
        for key, value in self.given(field.name for field in fields(self)).items():
            most = math.inf if key in ("fps", "tile") else 1
            if key not in (*FIGURES, "tile"):
                if not isinstance(value, str):
                    raise ValueError(f"{key} must be text in quotes, not {value!r}")
            elif type(value) not in (int, float) or not 0 <= value <= min(most, sys.float_info.max):
                raise ValueError(f"{key} must be a number from 0 {'to 1' if most == 1 else 'up'}, not {value!r}")
        if self.map50 is None and self.f1 is None:
            raise ValueError("fps needs map50 or f1 beside it")

    def given(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys if getattr(self, key) is not None}


class Verdict(NamedTuple):
    claim: str
    outcome: str
    detail: str


def load_claims(path: Path) -> list[Claim]:
    try:
        with path.open("rb") as file:
            if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        tables = msgspec.toml.decode(content.decode("utf-8-sig"))
        if tables.keys() != {"claim"} or not isinstance(tables["claim"], list) or not tables["claim"]:
            raise ValueError("it must hold [[claim]] tables and nothing else")
        return [_claim(table) for table in tables["claim"]]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a file of claims in TOML: {error}") from error


def _claim(table: object) -> Claim:
    keys = [field.name for field in fields(Claim)]
    if not isinstance(table, dict) or not {"name", "fps"} <= table.keys():
        raise ValueError("each claim needs name and fps")
    if unknown := table.keys() - keys:
        raise ValueError(f"a claim has no key {min(unknown)!r}; its keys are {', '.join(keys)}")
    return Claim(**table)


def judge(claim: Claim, report: dict[str, Any]) -> Verdict:
    """A claim is met if one run reaches all of its figures at once."""
    wanted = claim.given(SELECTORS)
    selected = [run for run in report["runs"] if wanted.items() <= run.items()]
    if not selected:
        choices = ", ".join(f"{key} {value}" for key, value in wanted.items())
        return Verdict(claim.name, NOT_COMPARABLE, f"no run has {choices}")
    runs = [run for run in selected if _words(run["hardware"]) == _words(claim.hardware or "")]
    differences = []
    if not runs:
        theirs = f"is for {claim.hardware}" if claim.hardware else "names no hardware"
        differences.append(f'it {theirs}, and this is "{selected[0]["hardware"]}"')
    if claim.data_id != report["data"]["id"]:
        theirs = f"{claim.data or 'a set'} with {f'data_id {claim.data_id}' if claim.data_id else 'no data_id'}"
        differences.append(f'it is for {theirs}, and this set has "{report["data"]["id"]}"')
    if differences:
        return Verdict(claim.name, NOT_COMPARABLE, "; ".join(differences))

    figures = claim.given(FIGURES)
    nearest = max(runs, key=lambda run: min(run[key] / value if value else math.inf for key, value in figures.items()))
    short = [key for key, value in figures.items() if nearest[key] < value]
    detail = ", ".join(
        f"{FIGURES[key]} {nearest[key]:.5g} {'is below' if key in short else 'reaches'} {value:g}"
        for key, value in figures.items()
    )
    return Verdict(claim.name, SHORT if short else MET, f"{label(nearest)}: {detail}")


def _words(text: str) -> list[str]:
    return text.casefold().split()
