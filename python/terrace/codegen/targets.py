"""From a target's name to its description."""

import platform
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from terrace.codegen import host
from terrace.errors import InputError, UnsupportedError
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.gpu.target import MULTIPROCESSORS, GpuTarget
from terrace_passes.target import Target

# Loading checks for these features, so `runtime/loader/features.c` knows each of them.
_X86_LEVELS = {
    "x86-64": [],
    "x86-64-v2": "sse3 ssse3 sse4.1 sse4.2 popcnt".split(),
    "x86-64-v3": "avx avx2 fma f16c bmi bmi2 movbe lzcnt".split(),
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl".split(),
}
_X86_EXTRAS = [
    *("gfni", "avxvnni"),
    *(f"avx512{part}" for part in "vbmi vbmi2 ifma vnni bf16 fp16 bitalg vpopcntdq".split()),
]
_AMX = ["amx-tile", "amx-int8", "amx-bf16"]
"""Only a name that ends in `+amx` has these, since no real processor has run our tiles."""
_ARMV8_2 = "neon fullfp16 dotprod rdm lse".split()
_ARMV8_6 = [*_ARMV8_2, "i8mm", "bf16"]
CHECKED_FEATURES = [*chain(*_X86_LEVELS.values()), *_X86_EXTRAS, *_AMX, *_ARMV8_6]

_X86_UNCHECKED = re.compile(
    r"sse4a|xop|fma4|tbm|avxneconvert|avxifma|avxvnniint.*|avx10.*|amx.*|movrs"
    r"|egpr|push2pop2|ppx|ndd|ccmp|nf|cf|zu"
)
"""Features that LLVM might use unasked. They gain little, and so are turned off."""

_ICE_LAKE = "gfni avx512vbmi avx512vbmi2 avx512ifma avx512vnni avx512bitalg avx512vpopcntdq".split()
_X86_CPUS: dict[str, tuple[str, list[str]]] = {
    # Each one's level, and what it has beyond that.
    **{level: (level, []) for level in _X86_LEVELS},
    **{cpu: ("x86-64-v3", []) for cpu in "haswell broadwell skylake znver1 znver2 znver3".split()},
    "alderlake": ("x86-64-v3", ["gfni", "avxvnni"]),
    "skylake-avx512": ("x86-64-v4", []),
    "cascadelake": ("x86-64-v4", ["avx512vnni"]),
    "icelake-server": ("x86-64-v4", _ICE_LAKE),
    "sapphirerapids": ("x86-64-v4", [*_ICE_LAKE, "avxvnni", "avx512bf16", "avx512fp16"]),
    "znver4": ("x86-64-v4", [*_ICE_LAKE, "avx512bf16"]),
    "znver5": ("x86-64-v4", [*_ICE_LAKE, "avxvnni", "avx512bf16"]),
}
_ARM_CPUS = {
    **{cpu: ["neon"] for cpu in ("aarch64", "generic", "cortex-a53", "cortex-a72")},
    **dict.fromkeys(["cortex-a55", "cortex-a76", "cortex-a78", "neoverse-n1"], _ARMV8_2),
    **dict.fromkeys(["neoverse-n2", "neoverse-v1", "neoverse-v2"], _ARMV8_6),
}
_GPUS = tuple(MULTIPROCESSORS)


@cache
def describe(name: str) -> Target:
    kind, _, cpu = name.partition(":")
    if name == "cpu":
        return _host()
    if name == "cpu+amx" and not all(map(host.processor().features.get, _AMX)):
        raise UnsupportedError(
            "this processor has no AMX; use cpu, or cpu:sapphirerapids+amx for one that has"
        )
    if name in ("cpu+amx", "cpu:sapphirerapids+amx"):
        plain = describe(name.removesuffix("+amx"))
        words = [word for word in plain.features.split(",") if word[1:] not in _AMX]
        return replace(plain, features=",".join([*words, *(f"+{x}" for x in _AMX)]))
    if name == "cuda" or (kind == "cuda" and cpu in _GPUS):
        plain = describe("cpu:x86-64-v3" if platform.machine() == "x86_64" else "cpu:aarch64")
        return GpuTarget(plain.triple, plain.cpu, plain.features, cpu or "sm_80,sm_90")
    if kind == "cpu" and cpu in _ARM_CPUS:
        return _arm(cpu, _ARM_CPUS[cpu])
    if kind == "cpu" and cpu in _X86_CPUS:
        # A named CPU is held to the features that loading can check for.
        highest, extras = _X86_CPUS[cpu]
        levels = list(_X86_LEVELS)[: list(_X86_LEVELS).index(highest) + 1]
        features = {feature: True for level in levels for feature in _X86_LEVELS[level]}
        return _x86(cpu, features | {x: x in extras for x in [*_X86_EXTRAS, "sse4a"]})
    cpus = [f"cpu:{x}" for x in (*_X86_CPUS, "sapphirerapids+amx", *_ARM_CPUS)]
    names = [*cpus, "cpu+amx", "cuda", *(f"cuda:{x}" for x in _GPUS)]
    raise UnsupportedError(f"the target {name!r} is not supported; use cpu, {', '.join(names)}")


def best_first(given: str | Sequence[str]) -> list[str]:
    """The targets of one model, from a list or from names with commas between them."""
    listed = [given] if isinstance(given, str) else given
    is_names = isinstance(listed, list | tuple) and all(isinstance(x, str) for x in listed)
    if not is_names or not listed:
        raise InputError(f"target must be a name such as 'cpu', or a list of them, not {given!r}")
    names = (name.strip().lower() for entry in listed for name in entry.split(","))
    found = {describe(name): name for name in names}
    cpus = [target for target in found if isinstance(target, CpuTarget)]
    if len(found) == 1:
        return list(found.values())
    if len(cpus) < len(found):
        raise InputError("only CPU targets can share a model; compile it apart for the GPU")
    ranked = sorted(cpus, key=lambda target: (-target.vector_bytes, -len(features_of(target))))
    return [found[target] for target in ranked]


def _host() -> CpuTarget:
    cpu, features, l2_bytes = host.processor()
    if platform.machine() == "x86_64":
        own = _x86(cpu, {x: on and not _X86_UNCHECKED.fullmatch(x) for x, on in features.items()})
    else:
        own = _arm(cpu, [feature for feature in _ARMV8_6 if features.get(feature)])
    return replace(own, l2_bytes=l2_bytes or own.l2_bytes)


def _x86(cpu: str, features: dict[str, bool]) -> CpuTarget:
    words = sorted(f"{'+' if on else '-'}{feature}" for feature, on in features.items())
    triple = "x86_64-unknown-linux-gnu"
    if features.get("avx512f"):
        # LLVM would otherwise keep to 256 bits on the processors that slow down for 512.
        return CpuTarget(triple, cpu, ",".join([*words, "-prefer-256-bit"]), 64, 32)
    return CpuTarget(triple, cpu, ",".join(words), 32 if features.get("avx") else 16, 16)


def _arm(cpu: str, features: list[str]) -> CpuTarget:
    words = ",".join(f"+{feature}" for feature in features)
    return CpuTarget("aarch64-unknown-linux-gnu", cpu, words, 16, 32)


def machine_of(target: Target) -> str:
    machine = target.triple.partition("-")[0]
    if machine not in ("x86_64", "aarch64"):
        raise UnsupportedError(f"the IR is for {machine!r}, not for x86_64 or aarch64")
    return machine


def for_llvm(target: Target) -> tuple[str, str, str]:
    """An Arm core's name would bring SVE and more with it, so there only the features count."""
    cpu = "generic" if machine_of(target) == "aarch64" else target.cpu
    return target.triple, cpu, target.features


def features_of(target: Target) -> list[str]:
    """What a processor must have to run the target's code."""
    features = target.features or (
        describe(f"cpu:{target.cpu}").features if target.cpu in _X86_CPUS else ""
    )
    return [name for name in CHECKED_FEATURES if f"+{name}" in features.split(",")]
