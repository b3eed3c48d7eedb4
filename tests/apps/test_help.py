import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

import pydrv
from pydrv.cli.app import app

PYTHON_TYPES = r"<[\w\[\]| ]+>|\{.*\}|\[\[|\.{6}|BOOLEAN"
TOOLS = Path(__file__).resolve().parents[2] / "tools"


def paths(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, (*path, name))


def test_no_help_shows_a_python_type_or_braces(command, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    assert "docs/course" in command("--help").out  # This also loads the commands.
    helps = {path: command(*path, "--help").out for path in paths(typer.main.get_command(app))}
    assert {("lab", "run"), ("compare",), ("trace",)} <= set(helps)
    for path, text in helps.items():
        assert "Usage:" in text
        assert not re.findall(PYTHON_TYPES, text), path
    usages = {
        path: " ".join(re.search("Usage:.*", text)[0].split()) for path, text in helps.items()
    }
    assert usages["compare",] == "Usage: pydrv compare [OPTIONS] A B"
    assert usages["regs",] == "Usage: pydrv regs [OPTIONS] PORT [NAMES]..."
    assert usages["lab", "run"] == "Usage: pydrv lab run [OPTIONS] -- COMMAND..."
    assert re.search(r"--json +Print JSON", helps["trace",])
    assert re.search(r"--script +FILE +Run", helps["trace",])


@pytest.mark.parametrize("script", ["sweep", "bench_routes", "check_rfc2544", "xskxceiver"])
def test_the_help_of_a_tool_is_as_plain(script):
    text = subprocess.check_output([sys.executable, TOOLS / f"{script}.py", "--help"], text=True)
    assert "Usage:" in text
    assert not re.findall(PYTHON_TYPES, text)


def test_a_missing_argument_is_named(command):
    assert "Missing argument 'PORT'" in command("regs").err


def test_the_version_is_looked_up_only_when_it_is_asked_for():
    assert pydrv.__version__ == version("pydrv")
    code = (
        "import sys, pydrv; assert 'importlib.metadata' not in sys.modules;"
        "pydrv.__version__; assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
