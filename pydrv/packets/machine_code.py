"""A compiled handler as an object file, which any process on this machine can load."""

import ctypes
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from pydrv._fast.loops import handling

BITCODE = Path(handling.__file__).with_name("inlined.bc")
ENTRY = "handle"
STATE = "state"  # The addresses of its arrays and tables.

capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class MachineCode(NamedTuple):
    image: bytes
    cells: list[str]  # Its variables that must point to something in this process.
    imports: list[str]  # The functions that it calls.
    details: dict[str, Any]  # for handling.batch_handler()
    is_portable: bool = True  # or it points into objects of Numba's, which `owner` keeps alive
    owner: object = None

    def load(self, state: list[Any]) -> handling.BatchHandler:
        """`state` must have the types and shapes for which it was compiled."""
        builder = binding.JITLibraryBuilder().add_object_img(self.image).add_current_process()
        for name in self.imports:
            if not hasattr(ctypes.pythonapi, name):
                builder.import_symbol(name, _from_numba(name))
        for name in (ENTRY, STATE, *self.cells):
            builder.export_symbol(name)
        # JITLink maps the code and its data in one piece. LLVM's older linker maps each by itself,
        # and aborts the process if they land further apart than an instruction can reach.
        linker = binding.create_lljit_compiler(
            target_machine(), use_jit_link=True, suppress_errors=True
        )
        library = builder.link(linker, "handler")
        for name in self.cells:
            ctypes.c_void_p.from_address(library[name]).value = _pointer_for(name)
        (ctypes.c_void_p * len(state)).from_address(library[STATE])[:] = [
            each.ctypes.data if isinstance(each, np.ndarray) else each.address for each in state
        ]
        owner = (library, linker, state, self.owner)
        return handling.batch_handler(library[ENTRY], 0, owner, **self.details)


@cache
def processor() -> tuple[str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def target_machine() -> Any:
    name, features = processor()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=3, reloc="pic", codemodel="small")


def _pointer_for(cell: str) -> int | None:
    """Cython calls another module's function through a variable whose name spells out both."""
    if not cell.startswith("__pyx_f_"):
        numbas = _numba_context().codegen()._engine.get_global_value_address(cell)
        return ctypes.c_void_p.from_address(numbas).value
    path, rest = [], cell.removeprefix("__pyx_f_")
    while size := re.match(r"\d+", rest):
        end = size.end() + int(size[0])
        path.append(rest[size.end() : end])
        rest = rest[end + 1 :]
    capsule = import_module(".".join(path)).__pyx_capi__[rest]
    return int(capsule_pointer(capsule, capsule_name(capsule)))


def _from_numba(name: str) -> int:
    _numba_context().refresh()
    return int(binding.address_of_symbol(name))


def _numba_context() -> Any:
    from numba.core.registry import cpu_target  # Few handlers need Numba in order to run.

    return cpu_target.target_context
