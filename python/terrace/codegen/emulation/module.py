"""A module of kernels, rewritten into the table of them that `runtime/emulator` expects."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from terrace.codegen.emulation.builder import REGISTERS, Builder
from terrace.codegen.emulation.kernel import rewrite
from terrace.codegen.emulation.syntax import Line, Value, bytes_of, split, value_of
from terrace.errors import CompileError
from terrace_passes.gpu.abi import Buffer

_SHARED_START = 1024
_KERNEL = "{ ptr, ptr, ptr, i32, i32, ptr, ptr }"
_GLOBAL = re.compile(r'@(?:[\w.$-]+|"[^"]*")')
_SHARED = re.compile(rf"^({_GLOBAL.pattern}) = [\w ]*addrspace\(3\) global (.*)$", re.M)
_DEFINITION = re.compile(r'^define ([^@]*)@"?([^("]+)"?\((.*)\).*\{\n((?:.*\n)*?)\}$', re.M)
_DECLARATION = re.compile(r"^declare [^@]*@(?!llvm\.nvvm\.|__nvvm_).*\)", re.M)
_FOR_THIS_PROCESSOR = [
    # The emulator tells shared memory from global by the address alone.
    (r" addrspace\(\d+\)", ""),
    (r" addrspacecast ", " bitcast "),
    # Metadata and attributes make promises that would not hold for the emulator's pointers.
    (r", ![\w.]+ !\d+", ""),
    (r" #\d+$", ""),
    (r" ; preds = .*", ""),
    (r"^ +#dbg_.*", ""),
    # libdevice has PTX inside, and its functions have libm's names after a prefix.
    (r"@__nv_", "@"),
]


@dataclass(frozen=True)
class _SharedArray:
    bytes: int
    """Zero for the dynamic one."""
    alignment: int


def _shared_arrays(text: str) -> dict[str, _SharedArray]:
    arrays = {}
    for name, rest in _SHARED.findall(text):
        alignment = re.search(r", align (\d+)", rest)
        size = bytes_of(value_of(rest).type)
        arrays[name] = _SharedArray(size, int(alignment[1]) if alignment else 16)
    return arrays


def _place_shared(body: str, arrays: Mapping[str, _SharedArray]) -> tuple[str, int]:
    """Put an address in place of each array. Also gives the bytes before the dynamic one."""
    used = sorted(arrays.keys() & set(_GLOBAL.findall(body)))
    addresses, end = {}, _SHARED_START
    for name in sorted(used, key=lambda name: not arrays[name].bytes):
        end += -end % arrays[name].alignment
        addresses[name] = f"inttoptr (i64 {end} to ptr)"
        end += arrays[name].bytes
    return _GLOBAL.sub(lambda name: addresses.get(name[0], name[0]), body), end - _SHARED_START


def _read_parameters(to: Builder, parameters: Sequence[Value]) -> None:
    """As `cuLaunchKernel` takes them: through a list of their addresses."""
    for position, parameter in enumerate(parameters):
        slot = to.value("ptr", f"getelementptr ptr, ptr %emulated.list, i32 {position}")
        address = to.value("ptr", f"load ptr, {slot}")
        to.add(f"{parameter.name} = load {parameter.type}, {address}")


def _describe(to: Builder, parameters: Sequence[Value], buffers: Sequence[Buffer]) -> None:
    _read_parameters(to, parameters)
    for buffer in buffers:
        address, *sizes = parameters[buffer.position :][: 1 + buffer.sizes]
        total = Value("i64", str(buffer.bytes))
        for size in sizes:
            total = to.value("i64", f"mul {total}, {size.name}")
        to.call("allow", address, total, buffer.is_written)
    to.add("ret void")


def _function(symbol: str, to: Builder) -> str:
    return "\n".join([f"define internal void {symbol}(ptr %emulated.list) {{", *to.lines, "}"])


def _bytes(symbol: str, data: bytes) -> str:
    spelled = "".join(f"\\{byte:02X}" for byte in data)
    return f'{symbol} = private constant [{len(data)} x i8] c"{spelled}"'


def for_this_processor(text: str, buffers: Mapping[str, Sequence[Buffer]], capability: int) -> str:
    arrays = _shared_arrays(text)
    for pattern, replacement in _FOR_THIS_PROCESSOR:
        text = re.sub(pattern, replacement, text, flags=re.M)
    declarations, parts, table = set[str](), list[str](), list[str]()
    for prefix, name, signature, body in _DEFINITION.findall(text):
        if "ptx_kernel" not in prefix:
            raise CompileError(f"the emulator runs only kernels, and {name} is not one")
        parameters = list(map(value_of, split(signature)))
        body, static_bytes = _place_shared(body, arrays)
        describe, run = Builder(declarations), Builder(declarations)
        _describe(describe, parameters, buffers[name])
        lines = [Line(x) for x in map(str.strip, body.splitlines()) if x]
        run.add(lines[0].text)
        _read_parameters(run, parameters)
        sites = rewrite(run, lines)
        symbols = [f'@"{name}.{part}"' for part in ("name", "describe", "run", "sites", "sizes")]
        parts += [_bytes(symbols[0], name.encode() + b"\0"), _function(symbols[1], describe)]
        parts += [_function(symbols[2], run), _bytes(symbols[3], bytes(sites))]
        parts += [_bytes(symbols[4], bytes([*(bytes_of(x.type) for x in parameters), 0]))]
        fields = "ptr {}, ptr {}, ptr {}, i32 {static}, i32 {sites}, ptr {}, ptr {}"
        entry = fields.format(*symbols, static=static_bytes, sites=len(sites))
        table.append(f"{_KERNEL} {{ {entry} }}")
    ours = {declaration.partition("(")[0].split()[-1] for declaration in declarations}
    theirs = [x for x in _DECLARATION.findall(text) if not ours & set(_GLOBAL.findall(x))]
    kernels = f"[{len(table)} x {_KERNEL}] [{', '.join(table)}]"
    return "\n".join(
        [
            f"{REGISTERS} = external hidden global [0 x i32]",
            f"@terrace_emulated_kernels = hidden constant {kernels}",
            f"@terrace_emulated_kernel_count = hidden constant i32 {len(table)}",
            f"@terrace_emulated_capability = hidden constant i32 {capability}",
            *sorted(declarations),
            *theirs,
            *parts,
        ]
    )
