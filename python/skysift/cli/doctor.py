"""skysift doctor"""

from __future__ import annotations

from typer import Exit


def doctor() -> None:
    """List what works on this machine and why the rest does not. Exits with 1 if anything gives wrong results."""
    from skysift.cli.diagnosis import diagnose

    wrong = False
    for subject, state, detail in diagnose():
        print(f"{subject:<15}{state:<13}{detail}", flush=True)
        wrong |= state == "WRONG"
    raise Exit(int(wrong))
