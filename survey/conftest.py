from tests.conftest import in_own_folder  # noqa: F401
