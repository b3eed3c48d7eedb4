"""The blocks of the README and the docs that are marked `needs: lab`.

One that calls `pydrv lab` runs on the host. Any other runs in a guest with igb ports.
"""

import re
import subprocess

import pytest

from tests import manual
from tests.lab.harness import DEADLINE
from tests.manual import PAGES, page_name


def pages_with(wanted):
    found = {page: [b for b in manual.runnable(page, "lab") if wanted(b.code)] for page in PAGES}
    return [pytest.param(blocks, id=page_name(page)) for page, blocks in found.items() if blocks]


def boots_the_lab(code):
    # A shell waits for a person, and a device server is the reader's to bring.
    return "pydrv lab" in code and not re.search(r"pydrv lab shell|vfio-user:", code)


@pytest.mark.parametrize("blocks", pages_with(boots_the_lab))
def test_blocks_that_boot_the_lab(blocks, lab_image, tmp_path):
    manual.furnish(tmp_path)
    for block in blocks:
        done = subprocess.run(
            [*manual.BASH, block.code],
            cwd=tmp_path,
            env=manual.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * DEADLINE,
        )
        assert done.returncode == 0, f"line {block.line}:\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("blocks", pages_with(lambda code: "pydrv lab" not in code))
def test_blocks_for_the_guest(blocks, igb):
    manual.furnish(igb.folder)
    for block in blocks:
        interpreter = manual.BASH if block.language == "sh" else ["python", "-c"]
        igb.run(["env", f"--chdir={igb.folder}", *interpreter, block.code])
