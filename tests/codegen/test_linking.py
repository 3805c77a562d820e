"""Linking with no C compiler, against glibc 2.28, and with the compilers that override it."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import terrace
from support import c_programs
from support.arrays import assert_matches, random
from support.c_programs import needs_arm, qemu
from support.onnx_models import parse
from terrace.codegen import linking, llvm_worker

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="written for an x86 host")

NEGATION = parse("(float[1] x) => (float[1] y) { y = Neg(x) }")
ENTRY = "define hidden i32 @terrace_main(ptr %call) { ret i32 0 }"


@pytest.fixture(autouse=True)
def no_compiler_is_named(monkeypatch):
    for name in ("CC", "CC_x86_64", "CC_aarch64"):
        monkeypatch.delenv(name, raising=False)


def object_of(text, machine="x86_64"):
    return llvm_worker.compile_text(text, f"{machine}-unknown-linux-gnu", "generic", "")


def linked(texts, path, machine="x86_64"):
    objects = [object_of(text, machine) for text in (ENTRY, *texts)]
    path.write_bytes(linking.link(objects, linking.CPU_RUNTIME, machine))
    return path


def imports_of(path):
    """The version of each symbol that the library takes from another, or None if it has none."""
    with path.open("rb") as file:
        section = ELFFile(file).get_section_by_name
        needed = section(".gnu.version_r").iter_versions()
        names = {version["vna_other"]: version.name for _, group in needed for version in group}
        symbols = section(".dynsym").iter_symbols(), section(".gnu.version").iter_symbols()
        return {
            symbol.name: names.get(version["ndx"])
            for symbol, version in zip(*symbols, strict=True)
            if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
        }


@pytest.mark.parametrize(
    ("target", "emulate", "count"),
    [("cpu", False, 2), ("cpu:aarch64", False, 2), ("cuda", True, 3)],
)
def test_a_saved_model_needs_no_glibc_after_2_28(target, emulate, count, tmp_path):
    terrace.compile(NEGATION, target=target, emulate=emulate, cache=False).save(tmp_path)
    libraries = list(tmp_path.glob("*.so"))
    assert len(libraries) == count
    for library in libraries:
        versions = set(imports_of(library).values())
        assert None not in versions
        assert max(tuple(map(int, x.removeprefix("GLIBC_").split("."))) for x in versions) <= (
            2,
            28,
        )


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_libm_is_glibcs_own_in_its_newest_versions(machine, tmp_path):
    """Before 2.27, each of these is behind a wrapper that handles errors as System V did."""
    text = """
    define float @f(float %x) {
      %a = call float @llvm.exp.f32(float %x)
      %b = call float @llvm.log.f32(float %a)
      %c = call float @llvm.pow.f32(float %b, float %x)
      %d = fptrunc float %c to half
      %e = fpext half %d to float
      ret float %e
    }"""
    imports = imports_of(linked([text], tmp_path / "f.so", machine))
    assert [imports[name] for name in ("expf", "logf", "powf")] == ["GLIBC_2.27"] * 3


@pytest.mark.parametrize(
    ("source", "result", "conversion"),
    [
        ("float16", "float32", "fpext half %x to float"),
        ("float16", "float64", "fpext half %x to double"),
        ("float32", "float16", "fptrunc float %x to half"),
        ("float64", "float16", "fptrunc double %x to half"),
    ],
)
def test_f16_converts_exactly_with_no_instruction_for_it(source, result, conversion, tmp_path):
    _, before, *_, after = conversion.split()
    text = f"""
    define void @convert(ptr %from, ptr %to) {{
      %x = load {before}, ptr %from
      %y = {conversion}
      store {after} %y, ptr %to
      ret void
    }}"""
    convert = ctypes.CDLL(linked([text], tmp_path / "convert.so")).convert
    convert.argtypes = [ctypes.c_void_p] * 2
    with np.errstate(all="ignore"):
        x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(source)
        if result == "float16":  # Every tie, the numbers on its two sides, and the extremes.
            limits = np.finfo(source)
            ties = np.append((x[:-1] + x[1:]) / 2, x.dtype.type(65520))
            extremes = np.array([65536, limits.max, limits.smallest_subnormal], source)
            x = np.concatenate([x, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
            x = np.concatenate([x, extremes, -extremes])
        wanted, actual = x.astype(result), np.empty(len(x), result)
    first, second = x.ctypes.data, actual.ctypes.data
    for i in range(len(x)):
        convert(first + i * x.itemsize, second + i * actual.itemsize)
    np.testing.assert_array_equal(actual, wanted)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(wanted))


def test_hidden_symbols_resolve_among_objects_and_stay_hidden(tmp_path):
    texts = [
        "define hidden i32 @inner() { ret i32 7 }",
        "declare hidden i32 @inner()\ndefine i32 @outer() { %x = call i32 @inner()\nret i32 %x }",
    ]
    library = ctypes.CDLL(linked(texts, tmp_path / "two.so"))
    assert library.outer() == 7
    assert not hasattr(library, "inner")


def test_links_at_once_agree_with_no_home_or_path_and_leave_nothing(tmp_path, monkeypatch):
    given = [object_of(ENTRY)], linking.CPU_RUNTIME, "x86_64"
    usual = linking.link(*given)
    for name in ("HOME", "XDG_CACHE_HOME", "PATH"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: linking.link(*given), range(8))) == {usual}
    assert not any(tmp_path.iterdir())


def test_cc_links_for_this_machine_only(monkeypatch):
    given = [object_of(ENTRY, "aarch64")], linking.CPU_RUNTIME, "aarch64"
    usual = linking.link(*given)
    monkeypatch.setenv("CC", "cc -Wl,-soname,from-cc")
    assert b"from-cc" in linking.link([object_of(ENTRY)], linking.CPU_RUNTIME, "x86_64")
    assert linking.link(*given) == usual


@needs_arm
def test_a_named_cross_compiler_builds_the_model_and_its_loader(tmp_path, monkeypatch):
    monkeypatch.setenv("CC_aarch64", "aarch64-linux-gnu-gcc")
    terrace.compile(NEGATION, target="cpu:aarch64").save(saved := tmp_path / "model")
    assert [b"GCC: " in path.read_bytes() for path in saved.glob("*.so")] == [True, True]
    program, x = c_programs.build_example(saved, tmp_path / "build", "aarch64"), random((1,))
    (y,), _ = c_programs.run_example(program, saved, [x], qemu("aarch64", "cortex-a53"))
    assert_matches(y, -x)


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("absent-gcc", "'absent-gcc'"),
        ("cc", "not for aarch64"),
        ("cc -nostdinc", "stdlib.h"),
        ("'cc", "No closing quotation"),
    ],
)
def test_a_compiler_that_cannot_do_the_job_is_blamed_for_it(monkeypatch, compiler, reason):
    monkeypatch.setenv("CC_aarch64", compiler)
    with pytest.raises(terrace.ResourceError, match=f"(?s){reason}.*unset CC_aarch64"):
        terrace.compile(NEGATION, target="cpu:aarch64")


@pytest.mark.parametrize("compiler", ["", "cc"])
def test_code_that_does_not_link_is_terraces_own_fault(monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(terrace.CompileError, match=r"(?s)linking failed.*terrace_main"):
        linking.link([], linking.CPU_RUNTIME, "x86_64")
