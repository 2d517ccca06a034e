import skysift


def test_version(command):
    assert command("--version") == (0, f"skysift {skysift.__version__}\n", [])
