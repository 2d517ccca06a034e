from tests.cuda.fixtures import gpu, on_card, on_shim  # noqa: F401
