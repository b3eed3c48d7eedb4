from tests.apps.conftest import command, port

__all__ = ["command", "port"]
