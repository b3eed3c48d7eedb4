"""Compare ctypes structures and constants with the system's kernel headers, by compiling C."""

import ctypes
import subprocess
import tempfile
from pathlib import Path


def layout(c_type, structure):
    """C expressions for the size of `c_type` and for each field, with the values of `structure`."""
    expected = {f"sizeof({c_type})": ctypes.sizeof(structure)}
    for base in structure.__mro__:
        for name, field_type, *_ in vars(base).get("_fields_", ()):
            expected[f"offsetof({c_type}, {name})"] = getattr(structure, name).offset
            expected[f"sizeof((({c_type} *)0)->{name})"] = ctypes.sizeof(field_type)
    return expected


def evaluate(headers, expressions):
    """The value of each integer C expression, with `headers` included.

    Use it as: assert evaluate(["linux/vfio.h"], expected) == expected
    """
    includes = "".join(f"#include <{name}>\n" for name in ["stddef.h", "stdio.h", *headers])
    body = "".join(f'printf("%llu\\n", (unsigned long long)({each}));\n' for each in expressions)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "values"
        source = f"{includes}int main(void) {{\n{body}}}\n"
        subprocess.run(["cc", "-x", "c", "-", "-o", program], input=source, text=True, check=True)
        values = subprocess.check_output([program], text=True).split()
    return dict(zip(expressions, map(int, values), strict=True))
