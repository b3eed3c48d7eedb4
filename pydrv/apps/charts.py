"""Chart files. matplotlib is an optional extra, and is loaded only to draw."""

from __future__ import annotations

from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from pydrv.errors import SetupError, UsageError
from pydrv.host.files import Output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")


def prepare(path: Path) -> Output:
    """Raise now what would otherwise come after minutes of measuring."""
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"cannot draw {path}: end its name with {', '.join(FORMATS)}")
    if not find_spec("matplotlib"):
        raise SetupError("a chart needs matplotlib: pip install matplotlib")
    return Output(path)


def save(figure: Figure, output: Output) -> None:
    figure.savefig(picture := BytesIO(), format=Path(output.name).suffix[1:])
    try:
        output.write(picture.getvalue())
    except OSError as error:
        raise SetupError(f"cannot write {output.name}: {error.strerror}. Name another.") from None
