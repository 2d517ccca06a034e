"""Reading label files as text, with errors that say where."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from skysift.errors import InputError

MAX_NUMBER = 1e9
"""Beyond any pixel or map coordinate."""
_SAMPLE_CHARACTERS = 1 << 12
_HEADER = re.compile(r"[^\W\d][\w ]*:.*|(?!.*\s-?\d)(.*\W)?(x1|xmin|cx|x_center)\b.*", re.IGNORECASE)
"""`gsd:0.1`, or column titles."""


def read_text(path: Path) -> str:
    """Raises `InputError` if the file cannot be read as UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_json(path: Path) -> Any:
    """Raises `InputError`, with the line, if the file is not JSON."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a `#` comment, trimmed, with its number."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def csv_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Each row that is not empty, with its line's number and its cells trimmed. There is at least one."""
    content = read_text(path)
    delimiter = max(",;\t", key=re.sub('"[^"]*"', "", content[:_SAMPLE_CHARACTERS]).count)  # spreadsheets save any
    reader = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not valid CSV: {error}") from error
    if not rows:
        raise InputError(f"{path} is empty")
    return rows


class Rows:
    """The lines of a label file that follow its header lines.

    Iterate inside `with`, which turns a ValueError into an error that names the file and the line.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 0
        self.headers: dict[str, str] = {}

    @property
    def place(self) -> str:
        """The file, and the line that was read last."""
        return f"{self._path}, line {self._number}"

    def __iter__(self) -> Iterator[str]:
        in_header = True
        for number, line in numbered_lines(self._path):
            self._number = number
            in_header = in_header and bool(_HEADER.fullmatch(line))
            if in_header:
                key, _, value = line.partition(":")
                self.headers[key.strip().lower()] = value.strip()
            else:
                yield line

    def __enter__(self) -> Rows:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        if isinstance(error, ValueError):
            raise InputError(f"{self.place}: {error}") from error


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Around code that takes apart a parsed document, any part of which may be missing or of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: {error} is missing") from error
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error
    except (TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{place}: a value has the wrong type or shape ({error})") from error


def numbers(fields: Iterable[Any]) -> list[float]:
    """Raises `ValueError` for a field that is no number, or is beyond `MAX_NUMBER`."""
    values = []
    for field in fields:
        try:
            value = float(field)
        except (ValueError, TypeError):
            hint = ": write decimals with a point" if isinstance(field, str) and "," in field else ""
            raise ValueError(f"{field!r:.40} is not a number{hint}") from None
        if not -MAX_NUMBER < value < MAX_NUMBER:
            raise ValueError(f"{field} is out of range")
        values.append(value)
    return values


def whole_number(field: Any) -> int:
    """Tools that save through floats write `3.0`."""
    (value,) = numbers([field])
    if not value.is_integer():
        raise ValueError(f"{field} is not a whole number")
    return int(value)


def resolution(field: Any) -> float | None:
    """Metres a pixel. Sets write `null`, 0 or nothing where it is unknown."""
    with suppress(ValueError, OverflowError):
        (gsd,) = numbers([field])
        return gsd if gsd > 0 else None
    return None


def flag(value: Any) -> bool:
    """Yes or no, from a number or a word. Nothing is no."""
    words = {"": False, "none": False, "false": False, "no": False, "true": True, "yes": True}
    word = str(value).strip().lower()
    return words[word] if word in words else whole_number(value) != 0


def class_name(value: Any) -> str:
    """With single spaces. Raises `ValueError` if it is empty or holds control characters."""
    name = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in set(name)):
        raise ValueError(f"{name!r} is not a class name" if name else "the class name is missing")
    return unicodedata.normalize("NFC", name)  # macOS writes an accent as a letter of its own


def read_class_list(path: Path) -> tuple[str, ...]:
    """A name on each line, which may follow its id, as in `0: car`. `#` starts a comment, but `#1` is a name."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    lines = [line for line in lines if line and (not line.startswith("#") or line[1:].isdigit())]
    numbered = [re.fullmatch(rf"{number}(\s*:\s*|\s+)(.+)", line) for number, line in enumerate(lines)]
    with blaming(str(path)):
        return tuple(map(class_name, [match[2] for match in numbered if match] if all(numbered) else lines))
