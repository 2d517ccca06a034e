"""Reading XML label files, with errors that say where."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from skysift.datasets.formats import text
from skysift.errors import InputError

_LINE = "#line"  # no attribute in a file can have this name


def read_xml(file: Path) -> Element:
    """The file's tree. Raises `InputError` if it is damaged, or declares entities, which can expand without end."""

    def refuse_entity(*declaration: object) -> None:
        raise ValueError("XML entities are not allowed")

    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler = lambda tag, given: builder.start(tag, {**given, _LINE: str(parser.CurrentLineNumber)})
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(file.read_bytes(), True)
    except expat.ExpatError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from error
    except (ValueError, LookupError) as error:  # an entity, or an encoding that expat lacks
        raise InputError(f"{file}, line {parser.CurrentLineNumber}: {error}") from error
    return builder.close()


def place_of(element: Element, file: Path) -> str:
    """The file and the line."""
    return f"{file}, line {element.get(_LINE)}"


def blaming(element: Element, file: Path) -> AbstractContextManager[None]:
    """`text.blaming`, for an element that `read_xml` gave."""
    return text.blaming(place_of(element, file))
