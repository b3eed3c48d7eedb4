"""Finds the line and the cause in the pages that Numba writes when a function does not compile."""

import re
from pathlib import Path
from typing import Any

# Numba wraps an error in others as it passes through callers. Only its text gets through.
FINDING = re.compile(r"<<(.*?, line \d+)>> (.*)")
ALLOCATES = (
    "it makes a new array or other object, which a handler cannot: "
    "loop over the elements, or pass an array in with @pydrv.handler(name=array)"
)
ALWAYS_TRUE = (
    "a tuple is always true: write `slot, is_new = table.add(key)` and test the slot, "
    'or for an IPv6 address packet.has("ipv6")'
)
BECAME_A_FLOAT = (
    "divide with //, or use int(). A variable that holds a plain number on one path and a uint64, "
    "such as a sum of bytes, on another is a float too: put np.int64() round the uint64"
)
# What Numba says about the commonest mistakes, and what they are.
TRANSLATIONS = {
    "NRT required|returning of array": ALLOCATES,
    r">>> not_\((Uni)?Tuple": ALWAYS_TRUE,
    "exception_match": "a handler cannot tell exceptions apart: write `except Exception:`",
    r"of type Module\(<module '(time|datetime)'": "a handler's clock is packet.now",
    r">>> contains\((an Lpm|an Acl|a FlowTable)": "`in` does not search a table: "
    "use find(), lookup() or match()",
    r">>> (eq|ne)\(a flow": "flows cannot be compared: compare their fields, or their slots",
    r">>> (eq|ne)\(.*UniTuple\(uint64 x 2\)": "an IPv6 address is a pair, and equals only another: "
    'write pydrv.address("::")',
    r">>> (eq|ne)\(u?int\d+, (Uni)?Tuple": "a number never equals a tuple: write `in` or `not in`",
    r">>> (i?(and|or|xor|[lr]shift)_?|invert)\(.*float64": "an operator on bits takes whole "
    f"numbers: {BECAME_A_FLOAT}",
    r"Type of variable '\$\d+.* cannot be determined": "Numba cannot follow this expression: "
    "in place of :=, assign on a line of its own",
}


def finding(function: Any, error: Exception) -> tuple[str, str]:
    """Numba's report runs to pages, of which the innermost line and cause are needed."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", str(error) or repr(error))  # Its colours.
    if from_helper := FINDING.search(report):
        return from_helper[1], from_helper[2]
    report = re.sub(r"Failed in nopython.*\s*", "", report)
    known = [plain for numbas, plain in TRANSLATIONS.items() if re.search(numbas, report)]
    report = re.sub(r" found for signature:\s*>>>", ":", report)
    cause = [report.partition("\n")[0], *re.findall(r"TypingError: (.*)", report), *known[:1]][-1]
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    if place := re.search(rf'{re.escape(Path(file).name)}(", line | \()(\d+)', report):
        line = place[2]
    if temporary := re.search(r"Type of variable '\$(\d+)", report):  # It is named by its bytecode.
        lines = function.__code__.co_lines()
        line = next((n for start, end, n in lines if start <= int(temporary[1]) < end and n), line)
    elif getattr(getattr(error, "loc", None), "filename", None) == file:
        line = error.loc.line  # type: ignore[attr-defined]
    return f"{file}, line {line}", cause
