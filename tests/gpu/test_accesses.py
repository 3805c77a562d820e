"""The emulator's counts of bank conflicts and of sectors, on accesses whose costs are known."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.gpu import EMULATED
from support.lone_kernels import BARRIER, planted_kernel, ptx
from support.onnx_models import parse
from terrace.loading.accesses import count_accesses, counting


def counted(*lines):
    """In one warp."""
    kernel = planted_kernel(lines, np.zeros(4096, "float32"))
    kernel.run(32, 8192)
    with counting(kernel.driver) as found:
        kernel.run(32, 8192)
    return found


def strided(stride, start="ptr addrspace(3) @shared"):
    return f"%offset = mul i32 %t, {stride}\n%p = getelementptr i8, {start}, i32 %offset"


def load(kind):
    return f"%v = load {kind}, ptr addrspace(3) %p"


def ldmatrix(count):
    returned = "i32" if count == 1 else "{" + ", ".join(["i32"] * count) + "}"
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}.b16.p3"
    return f"%v = call {returned} @{name}(ptr addrspace(3) %p)"


@pytest.mark.parametrize(
    ("access", "stride", "wavefronts", "ideal"),
    [
        (load("float"), 0, 1, 1),
        (load("half"), 2, 1, 1),
        (load("float"), 8, 2, 1),
        (load("float"), 128, 32, 1),
        (load("float"), 132, 1, 1),
        (load("<2 x float>"), 8, 2, 2),
        (load("<4 x float>"), 16, 4, 4),
        (load("<4 x float>"), 32, 8, 4),
        (load("<4 x float>") + ", align 4", 16, 16, 4),
        (ldmatrix(4), 128, 32, 4),
        (ldmatrix(4), 144, 4, 4),
        (ldmatrix(2), 64, 8, 2),
    ],
)
def test_bank_conflicts(access, stride, wavefronts, ideal):
    (site,) = counted(strided(stride), access)
    assert site.kind == ("shared ldmatrix" if "ldmatrix" in access else "shared load")
    assert (site.wavefronts, site.ideal_wavefronts) == (wavefronts, ideal)


@pytest.mark.parametrize(
    ("stride", "sectors", "needed"), [(0, 1, 4), (4, 4, 128), (8, 8, 128), (64, 32, 128)]
)
def test_sectors(stride, sectors, needed):
    (site,) = counted(strided(stride, "ptr %y"), "store float 0.0, ptr %p")
    assert (site.kind, site.executions) == ("global store", 1)
    assert (site.sectors, site.needed_bytes) == (sectors, needed)


def test_a_copy_counts_on_both_sides_and_its_zeros_on_one():
    text = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
    source, destination = counted(ptx(text, "r,l,b", "i32 %at, ptr %own.x, i1 %is.first"))
    assert (source.kind, source.sectors, source.needed_bytes) == ("global copy", 16, 31 * 16)
    assert (destination.kind, destination.wavefronts) == ("shared copy", 4)


@pytest.mark.parametrize("barrier", [BARRIER, ""])
def test_the_main_loop_is_one_with_a_barrier(barrier):
    inside, after = counted(
        "br label %loop\nloop:\n%i = phi i32 [0, %entry], [%next, %loop]",
        "%v = load float, ptr %own.x",
        barrier,
        "%next = add i32 %i, 1\n%more = icmp ult i32 %next, 3",
        "br i1 %more, label %loop, label %end\nend:",
        "store float %v, ptr %own.y",
    )
    assert (inside.executions, inside.is_in_main_loop) == (3, bool(barrier))
    assert (after.executions, after.is_in_main_loop) == (1, False)


@pytest.mark.parametrize("cache", [True, False])
def test_a_models_accesses_are_counted_for_one_call(cache):
    source = parse("(float[4096] x) => (float[4096] y) { y = Neg(x) }")
    feed = {"x": random((4096,))}
    model = terrace.compile(source, cache=cache, **EMULATED)
    for _ in range(2):
        found = count_accesses(model, feed)
        for kind in ("global load", "global store"):
            assert sum(x.needed_bytes for x in found if x.kind == kind) == 4 * 4096
    with pytest.raises(terrace.InputError, match="emulate=True"):
        count_accesses(terrace.compile(source), feed)
