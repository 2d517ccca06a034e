"""The `skysift` command. Each command's module imports what it needs only when it runs."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from skysift import __version__
from skysift.cli import bench, build, data, demo, detect, doctor, evaluate, export, serve, track, train
from skysift.errors import OptionError, SkysiftError

app = typer.Typer(
    help="Find vehicles, ships and planes in overhead imagery.", add_completion=False, pretty_exceptions_enable=False
)
app.command("detect")(detect.detect)
app.command("serve")(serve.serve)
app.command("track")(track.track)
app.command("demo")(demo.demo)
app.command("train")(train.train)
app.command("export")(export.export)
app.command("build")(build.build)
app.command("doctor")(doctor.doctor)
app.command("eval")(evaluate.evaluate)
app.command("bench")(bench.bench)
app.add_typer(data.app, name="data")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"skysift {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status: 2 for a wrong command line, 1 for any other error of the user's."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(arguments or ["--help"], prog_name="skysift", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), 2)
    except SkysiftError as error:
        return _fail(str(error), 2 if isinstance(error, OptionError) else 1)


def _fail(message: str, status: int) -> int:
    print("skysift: error:", *message.splitlines(), file=sys.stderr)
    return status
