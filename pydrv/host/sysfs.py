"""The files through which the kernel describes the machine."""

from pathlib import Path

ROOT = Path("/")  # Tests put a tree of their own here.


def path(name: str) -> Path:
    """Where a file under /sys, /proc or /dev is."""
    return ROOT / name.lstrip("/")


def read(file: Path) -> str:
    """A file's text, or "" if this kernel or device has no such file."""
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def write(file: Path, text: str) -> None:
    file.write_text(f"{text}\n")


def link_name(link: Path) -> str | None:
    """The last part of a symbolic link's target, which is how sysfs names a driver or a group."""
    try:
        return link.readlink().name
    except OSError:
        return None


def names(folder: Path, pattern: str = "*") -> list[str]:
    return sorted(entry.name for entry in folder.glob(pattern))
