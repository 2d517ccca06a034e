from tests.training.conftest import tiny, trained  # noqa: F401
