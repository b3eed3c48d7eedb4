"""What may follow `xdp:` in a port's name."""

from typing import Any

from pydrv.errors import UsageError
from pydrv.kernel.port import KernelPort

OPTIONS: dict[str, dict[str, Any]] = {
    "zero-copy": {"zero_copy": True},
    "copy": {"zero_copy": False},
    "native": {"generic": False},
    "generic": {"generic": True},
    "no-need-wakeup": {"need_wakeup": False},
    "busy-poll": {"busy_poll": 64},
}


def open_port(text: str, **settings: Any) -> KernelPort:
    """Open `IFACE[,OPTION...]`, such as "eth0,copy,busy-poll=256"."""
    interface, *options = (word.strip() for word in text.split(","))
    for option in options:
        for name, value in _parse(option).items():
            if settings.get(name) not in (None, value):
                raise UsageError(f"xdp:{text}: '{option}' contradicts another setting: drop one")
            settings[name] = value
    return KernelPort(interface, **settings)


def _parse(option: str) -> dict[str, Any]:
    name, equals, budget = option.lower().replace("_", "-").partition("=")
    if name == "busy-poll" and budget.isdecimal():
        return {"busy_poll": int(budget)}
    if name in OPTIONS and not equals:
        return OPTIONS[name]
    raise UsageError(
        f"'{option}' is no option of an xdp: port: use {', '.join(OPTIONS)} or busy-poll=BUDGET"
    )
