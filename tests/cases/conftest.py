from tests.shell.conftest import cli, folder  # noqa: F401
