"""Joins a compiled function and the loop of loops/inlined.pyx into one piece of machine code."""

# Numba's extension API has no type information.
# mypy: allow-untyped-defs, allow-untyped-calls

import dataclasses
import re
from functools import cache

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from pydrv._fast.loops.handling import FAULT, NUMBER
from pydrv.packets.machine_code import BITCODE, ENTRY, STATE, MachineCode, target_machine
from pydrv.packets.numba.code import FOR_REAL, INT, POINTER, Code, Value, needs
from pydrv.packets.numba.packet import PACKET
from pydrv.packets.numba.results import VERDICT
from pydrv.packets.numba.tables import bind_table

JUDGE = ir.FunctionType(ir.IntType(32), [POINTER])
# To the optimiser, a prefetch of an array's row is a pure function that may not return. So it is
# kept, but not repeated, and a rehearsal does not wait for a row only to prefetch it again.
PREFETCH_ROW = "declare i8 @pydrv_prefetch_row(ptr) nounwind memory(none)"
PREFETCH_ROW_BODY = """
define i8 @pydrv_prefetch_row(ptr %row) alwaysinline {
    call void @llvm.prefetch.p0(ptr %row, i32 0, i32 3, i32 1)
    ret i8 0
}
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
"""
CELL = re.compile(r"(__pyx_f_|_ZN08NumbaEnv)\w+")


def link(compiled, state):
    """`compiled` is Numba's result, for a packet and the types of `state`."""
    stages = [FOR_REAL, *range(needs.get().stages)]
    judges = [_copy_for_stage(compiled, state, stage) for stage in stages]
    module = _parse(_entry(stages, len(state)), compiled)
    library = _library().clone()
    for part in (*judges, library):
        part.triple, part.data_layout = module.triple, module.data_layout
        module.link_in(part)
    _keep_only(module, ENTRY)

    # These stand for what is somewhere else in each process, and are set when the code is loaded.
    cells = [v for v in module.global_variables if CELL.fullmatch(v.name)]
    for cell in cells:
        cell.linkage = "external"
    names = [cell.name for cell in cells]
    _optimise(module)
    imports = [f.name for f in module.functions if f.is_declaration and "." not in f.name]
    details = dataclasses.asdict(needs.get())
    del details["depth"], details["may_stall"]
    is_portable = not compiled.library.has_dynamic_globals and "NumbaEnv" not in "".join(names)
    return MachineCode(target_machine().emit_object(module), names, imports, details, is_portable)


@cache
def _library():
    """Clang marks each function for the oldest processors, whereas a handler is for this one."""
    text = str(binding.parse_bitcode(BITCODE.read_bytes()))
    text = re.sub(r'"(target|tune)-(cpu|features)"="[^"]*"', "", text)
    library = binding.parse_assembly(re.sub("declare .*@pydrv_prefetch_row.*", PREFETCH_ROW, text))
    for function in library.functions:
        if not function.is_declaration:
            function.add_function_attribute("alwaysinline")
    return library


def _judge_name(stage):
    return f"judge.{stage}"


def _entry(stages, state_count):
    """The loop, with the handler's copies and constants for its arguments."""
    module = ir.Module()
    addresses = _state_addresses(module, state_count)
    addresses.initializer = addresses.value_type(None)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), ENTRY)
    real, *rehearsals = (Value(None, ir.Function(module, JUDGE, _judge_name(s))) for s in stages)
    rehearsals += [Value(None, POINTER(None))] * (2 - len(rehearsals))
    code = Code(None, ir.IRBuilder(entry.append_basic_block()))
    work, depth = Value(None, entry.args[0]), int(code.needs.depth)
    code.call("handle", work, real, depth, int(code.needs.may_stall), *rehearsals, result=None)
    code.builder.ret_void()
    return module


def _state_addresses(module, count):
    """They are filled in when the code is loaded, so that it serves any process. As they lie beside
    the code, one instruction fetches each, and none needs a register to itself."""
    addresses = ir.GlobalVariable(module, ir.ArrayType(POINTER, count + 1), STATE)  # Never empty.
    addresses.storage_class = "dso_local"
    return addresses


def _copy_for_stage(compiled, state, stage):
    """A module with one function, `verdict = judge(packet)`, in which the stage is a constant."""
    context, module = compiled.target_context, ir.Module()
    constant = ir.Function(module, ir.FunctionType(INT, []), "pydrv_stage")
    ir.IRBuilder(constant.append_basic_block()).ret(INT(stage))
    judge = ir.Function(module, JUDGE, _judge_name(stage))
    judge.attributes.add("alwaysinline")
    constant.attributes.add("alwaysinline")
    code = Code(context, builder := ir.IRBuilder(judge.append_basic_block()))

    packet = Value(PACKET, judge.args[0])
    kinds = compiled.signature.args[1:]
    addresses = _state_addresses(module, len(state))
    arguments = [
        _argument(code, packet, addresses, *each)
        for each in enumerate(zip(kinds, state, strict=True))
    ]
    status, verdict = context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, [packet.code, *arguments]
    )
    site = builder.and_(builder.ptrtoint(status.excinfoptr, INT), INT(NUMBER))
    fault = builder.or_(site, INT(FAULT))
    if compiled.signature.return_type == VERDICT:  # or it raises on every path
        fault = builder.select(status.is_error, fault, verdict)
    builder.ret(builder.trunc(fault, JUDGE.return_type))

    copy = _parse(module, compiled)
    copy.link_in(compiled.library._get_module_for_linking(), preserve=True)
    _keep_only(copy, judge.name)
    return copy


def _argument(code, packet, addresses, index, kind_and_value):
    """An array's shape is a constant, so that most checks of its bounds cost nothing."""
    kind, value = kind_and_value
    builder = code.builder
    address = builder.load(cgutils.gep_inbounds(builder, addresses, 0, index))
    address.set_metadata("invariant.load", builder.module.add_metadata([]))
    if not isinstance(kind, types.Array):
        return bind_table(code, kind, Value(types.voidptr, address), packet, index).code
    array = code.context.make_array(kind)(code.context, builder)
    shape, strides = [*map(INT, value.shape)], [*map(INT, value.strides)]
    data = builder.bitcast(address, array.data.type)
    populate_array(array, data, shape, strides, value.itemsize, meminfo=None)
    return array._getvalue()


def _parse(module, compiled):
    parsed = binding.parse_assembly(str(module))
    numbas = compiled.library._get_module_for_linking()
    parsed.triple, parsed.data_layout = numbas.triple, numbas.data_layout
    return parsed


def _keep_only(module, name):
    """And what it uses, out of sight of other modules."""
    for each in (*module.functions, *module.global_variables):
        is_shared = each.name.startswith("_ZN08NumbaEnv") and name != ENTRY
        if not each.is_declaration and each.name not in (name, STATE) and not is_shared:
            each.linkage = "internal"
    _run(module, "global_dead_code_eliminate")


def _optimise(module):
    # First inline everything, fold each Place, and take the packet's struct apart into registers.
    # Each step opens the way for another. In LLVM's own order, the loop's calls of the handler
    # would be merged, and the struct handed to called functions to save copying it.
    _run(module, *["always_inliner", "sroa", "sccp", "simplify_cfg", "global_opt"] * 5)
    builder = _pass_builder()
    builder.getModulePassManager().run(module, builder)
    body = binding.parse_assembly(PREFETCH_ROW_BODY)
    body.triple, body.data_layout = module.triple, module.data_layout
    module.link_in(body)
    _run(module, "always_inliner")


def _run(module, *passes):
    manager = binding.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, _pass_builder())


def _pass_builder():
    return binding.create_pass_builder(target_machine(), binding.create_pipeline_tuning_options(3))
