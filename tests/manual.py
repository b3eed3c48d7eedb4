"""The code blocks of the README and the docs, and a reader who runs them.

`python tests/manual.py PAGE` runs a page's blocks from top to bottom, in the current folder.
Its Python blocks share their variables. A block after `<!-- needs: ... -->` is left out.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
BASH = ["bash", "-e", "-o", "pipefail", "-c"]


class Block(NamedTuple):
    line: int  # of the opening fence
    language: str
    needs: str | None
    code: str


def page_name(page):
    return str(page.relative_to(CHECKOUT))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    lines = ["", *page.read_text().splitlines()]
    for token in tokens(page):
        if token.type == "fence":
            mark = re.fullmatch(r"\s*<!-- needs: (.*) -->", lines[token.map[0]])
            yield Block(token.map[0] + 1, token.info.strip(), mark and mark[1], token.content)


def runnable(page, needs=None):
    return [b for b in blocks(page) if b.language in ("python", "sh") and b.needs == needs]


def furnish(folder):
    """Give a folder what the blocks expect of a checkout, so that they write nothing to ours."""
    for name in "docs", "examples", "tools":
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name)
    (folder / ".venv").symlink_to(sys.prefix)


def environment():
    """That of a reader who has activated this virtual environment."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(page):
    variables = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as sources:
        for block in runnable(page):
            print(f"--- {page.name}, line {block.line}", flush=True)
            if block.language == "sh":
                subprocess.run([*BASH, block.code], check=True)
            else:
                source = Path(sources, f"line_{block.line}.py")  # for tracebacks and for inspect
                source.write_text(block.code)
                exec(compile(block.code, source, "exec"), variables)
                sys.stdout.flush()


if __name__ == "__main__":
    run(Path(sys.argv[1]))
