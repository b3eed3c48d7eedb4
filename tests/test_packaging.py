"""pydrv installs from each form in which it is handed out, and runs outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

# The fixtures compile, so one worker should do them all.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("packaging")]

CHECKOUT = Path(__file__).resolve().parents[1]
# In a hook, GIT_DIR and its like would make the test's commit land in the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
# What is checked is which files are shipped, and optimising would triple the time.
ENVIRONMENT |= {"CC": "sh -c 'exec gcc \"$@\" -O0' gcc", "PYTHONPATH": ""}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it would be committed now."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file() or (CHECKOUT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]:
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, repository, cwd=folder)
    return folder


def assert_the_demo_runs(requirement, folder):
    """In a new environment, with only what pydrv says that it depends on."""
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    demo = run(folder / "venv/bin/pydrv", "demo", "--duration", "0.2", "--json", cwd=folder)
    totals = json.loads(demo.splitlines()[-1])
    assert totals["simulated"]
    assert totals["sent"] > 0


def test_from_the_wheel(dist, tmp_path):
    assert_the_demo_runs(next(dist.glob("*.whl")), tmp_path)


def test_from_the_sdist(dist, tmp_path):
    assert_the_demo_runs(next(dist.glob("*.tar.gz")), tmp_path)


def test_from_a_git_url(repository, tmp_path):
    assert_the_demo_runs(f"git+{repository.as_uri()}", tmp_path)


def test_the_wheel_has_every_file_of_the_package(repository, dist):
    expected = {path.relative_to(repository) for path in (repository / "pydrv").rglob("*.*")}
    for source in (repository / "cython_fast").rglob("*.*"):
        shipped = "pydrv/_fast" / source.relative_to(repository / "cython_fast")
        compiled = shipped.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
        compiled = shipped.with_suffix(".bc") if source.stem == "inlined" else compiled
        expected.add(compiled if source.suffix == ".pyx" else shipped)
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert expected - set(map(Path, wheel.namelist())) == set()
