"""From a target's name to its description."""

import platform
from dataclasses import replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from terrace.errors import UnsupportedError
from terrace_passes.target import Target

# A feature's name in LLVM, and in /proc/cpuinfo. These are the ones that generated code can use.
_X86_LEVELS: dict[str, dict[str, str]] = {
    "x86-64": {},
    "x86-64-v2": {"ssse3": "ssse3", "sse4.1": "sse4_1", "sse4.2": "sse4_2", "popcnt": "popcnt"},
    "x86-64-v3": {
        **{name: name for name in ("avx", "avx2", "fma", "f16c", "bmi2", "movbe")},
        "bmi": "bmi1",
        "lzcnt": "abm",
    },
    "x86-64-v4": {f"avx512{part}": f"avx512{part}" for part in ("f", "bw", "cd", "dq", "vl")},
}
_X86_EXTRAS = {
    "sse4a": "sse4a",
    "gfni": "gfni",
    "avxvnni": "avx_vnni",
    "avx512vbmi": "avx512vbmi",
    "avx512ifma": "avx512ifma",
    **{
        f"avx512{part}": f"avx512_{part}"
        for part in ("vbmi2", "vnni", "bf16", "fp16", "bitalg", "vpopcntdq")
    },
}
_X86_FLAGS = {k: v for level in (*_X86_LEVELS.values(), _X86_EXTRAS) for k, v in level.items()}

_X86_CPUS = {
    **{level: level for level in _X86_LEVELS},
    **dict.fromkeys(["haswell", "broadwell", "skylake", "alderlake"], "x86-64-v3"),
    **dict.fromkeys(["znver1", "znver2", "znver3"], "x86-64-v3"),
    **dict.fromkeys(["skylake-avx512", "cascadelake", "icelake-server"], "x86-64-v4"),
    **dict.fromkeys(["sapphirerapids", "znver4", "znver5"], "x86-64-v4"),
}
_ARM_CPUS = ("generic", "cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1", "neoverse-v1")
_GPUS = tuple(f"sm_{number}" for number in (80, 86, 87, 89, 90, 100, 103, 120, 121))


@cache
def describe(name: str) -> Target:
    if name == "cpu":
        features = [f"{'+' if on else '-'}{f}" for f, on in llvm.get_host_cpu_features().items()]
        return _target(llvm.get_host_cpu_name(), sorted(features), _host_l2_bytes())
    kind, _, cpu = name.partition(":")
    if name == "cuda" or (kind == "cuda" and cpu in _GPUS):
        host = describe("cpu:x86-64-v3" if platform.machine() == "x86_64" else "cpu:generic")
        return replace(host, gpus=cpu or "sm_80,sm_90")
    known = _X86_CPUS if platform.machine() == "x86_64" else _ARM_CPUS
    if kind != "cpu" or cpu not in known:
        names = ", ".join([*(f"cpu:{cpu}" for cpu in known), "cuda", *(f"cuda:{x}" for x in _GPUS)])
        raise UnsupportedError(f"the target {name!r} is not supported here; use cpu, {names}")
    # A named CPU is held to its level's features, so that loading can check for all of them.
    levels = (
        list(_X86_LEVELS)[: list(_X86_LEVELS).index(_X86_CPUS[cpu]) + 1] if cpu in _X86_CPUS else []
    )
    features = [f"+{feature}" for level in levels for feature in _X86_LEVELS[level]]
    features += [f"-{feature}" for feature in _X86_EXTRAS if levels]
    return _target(cpu, features, Target.l2_bytes)


def _target(cpu: str, features: list[str], l2_bytes: int) -> Target:
    triple = f"{platform.machine()}-unknown-linux-gnu"
    if "+avx512f" in features:
        # LLVM would otherwise keep to 256 bits on the processors that slow down for 512.
        return Target(triple, cpu, ",".join([*features, "-prefer-256-bit"]), 64, 32, l2_bytes)
    registers = 16 if platform.machine() == "x86_64" else 32
    return Target(
        triple, cpu, ",".join(features), 32 if "+avx" in features else 16, registers, l2_bytes
    )


def _host_l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(size.removesuffix("K")) * 1024
    except (OSError, ValueError):
        return Target.l2_bytes


def required_cpu_flags(target: Target) -> list[str]:
    """What /proc/cpuinfo must list on a machine that runs the target's code."""
    features = target.features or (
        describe(f"cpu:{target.cpu}").features if target.cpu in _X86_CPUS else ""
    )
    return [flag for name, flag in _X86_FLAGS.items() if f"+{name}" in features.split(",")]
