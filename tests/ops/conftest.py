from tests.cuda.fixtures import gpu, on_card  # noqa: F401
