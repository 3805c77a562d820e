"""The emulator's rules for cp.async, ldmatrix and wgmma, on kernels that each break one."""

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.lone_kernels import BARRIER, Fault, planted_kernel, ptx

X = random((128, 4))
COMMIT = "call void @llvm.nvvm.cp.async.commit.group()"
TAKE = [
    "%v = load <4 x float>, ptr addrspace(3) %own, align 16",
    "store <4 x float> %v, ptr %own.y, align 16",
]
OVERWRITE = "store float 0.0, ptr addrspace(3) %own"


def copy(form="cg", size="16", to="%at", source="ptr %own.x", limit=""):
    text = f"cp.async.{form}.shared.global [$0], [$1], {size}{', $2' * bool(limit)};"
    constraints = "r,l" + (",b" if limit.startswith("i1") else ",r") * bool(limit)
    return ptx(text, constraints, f"i32 {to}, {source}" + f", {limit}" * bool(limit))


def wait(pending):
    return f"call void @llvm.nvvm.cp.async.wait.group(i32 {pending})"


def run(lines, capability=80, threads=128, x=X):
    return planted_kernel(lines, x, capability).run(threads, 2048)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({}, [1, 1, 1, 1]),
        ({"limit": "i1 false"}, [1, 1, 1, 1]),
        ({"limit": "i1 true", "source": "i64 3"}, [0, 0, 0, 0]),
        ({"limit": "i32 12"}, [1, 1, 1, 0]),
        ({"form": "ca", "size": "8", "limit": "i32 4"}, [1, 0, np.nan, np.nan]),
        ({"form": "ca", "size": "4"}, [1, np.nan, np.nan, np.nan]),
    ],
)
def test_a_copy_brings_its_bytes_and_then_zeros(form, expected):
    assert_matches(run([copy(**form), COMMIT, COMMIT, wait(1), *TAKE]), X * np.float32(expected))


def test_a_copy_that_nothing_touches_may_outlast_its_block():
    lines = ["%v = load <4 x float>, ptr %own.x", TAKE[1], copy()]
    assert_matches(planted_kernel(lines, X).run(128, 2048, grid=(2, 1)), X)


def test_a_threads_stack_is_its_own():
    lines = [
        "%stack = alloca [128 x <4 x float>]",
        "%slot = getelementptr <4 x float>, ptr %stack, i32 %t",
        "%given = load <4 x float>, ptr %own.x",
        "store <4 x float> %given, ptr %slot",
        BARRIER,
        "%v = load <4 x float>, ptr %slot",
        TAKE[1],
    ]
    assert_matches(run(lines), X)


SHIFTED = "%shifted = add i32 %at, 8"
NEIGHBOUR = ["%other = xor i32 %at, 16", "%row = inttoptr i32 %other to ptr addrspace(3)"]
LDMATRIX = "%m = call i32 @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.b16.p3(ptr addrspace(3) %row)"
COPY_FAULTS = {
    "uncommitted": ([copy(), wait(0), *TAKE], "0 reads .* no cp.async.commit_group"),
    "too recent": ([copy(), COMMIT, wait(1), *TAKE], "0 reads .* wait_group that cover it$"),
    "overwritten": ([copy(), COMMIT, BARRIER, OVERWRITE], "0 writes .* cp.async of thread 0"),
    "barrier too soon": (
        [copy(), COMMIT, BARRIER, wait(0), *NEIGHBOUR, LDMATRIX],
        "0 reads .* thread 1 .* no barrier between",
    ),
    "destination": ([SHIFTED, copy(to="%shifted")], "0 writes 16 bytes at a misaligned"),
    "source": (
        ["%from = getelementptr i8, ptr %own.x, i32 8", copy(source="ptr %from")],
        "0 reads 16 bytes at a misaligned",
    ),
    "beyond the source": (
        ["%from = getelementptr i8, ptr %own.x, i32 16", copy(source="ptr %from")],
        "127 reads 16 bytes out of range of its tensors",
    ),
    "row": (
        [SHIFTED, "%row = inttoptr i32 %shifted to ptr addrspace(3)", LDMATRIX],
        "0 reads 16 bytes at a misaligned",
    ),
    "half a word": (
        [
            "%half = getelementptr i8, ptr addrspace(3) @shared, i32 2",
            "store i16 0, ptr addrspace(3) %half",
        ],
        "1 writes shared memory that thread 0 wrote",
    ),
}


@pytest.mark.parametrize("name", COPY_FAULTS)
def test_a_fault_in_shared_memory_is_reported(name):
    lines, message = COPY_FAULTS[name]
    with pytest.raises(Fault, match=f"block 0 of the kernel planted, thread {message}"):
        run(lines)


@pytest.mark.parametrize(("capability", "kilobytes"), [(80, 163), (86, 99), (90, 227)])
def test_much_shared_memory_must_be_asked_for(capability, kilobytes):
    kernel = planted_kernel([OVERWRITE], X, capability)
    kernel.run(128, 48 * 1024)
    with pytest.raises(Fault, match="no cuFuncSetAttribute"):
        kernel.run(128, 48 * 1024 + 16)
    with pytest.raises(Fault, match=f"has {kilobytes} KB"):
        kernel.allow_shared(kilobytes * 1024 + 16)
    kernel.allow_shared(kilobytes * 1024)
    kernel.run(128, kilobytes * 1024)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (ptx("trap;"), "trap"),
        ("%n = call i32 @llvm.nvvm.read.ptx.sreg.smid()", "llvm.nvvm.read.ptx.sreg.smid"),
        (copy(size="8"), "cp.async.cg.shared.global only for 16 bytes"),
    ],
)
def test_an_unknown_instruction_is_refused_by_name(line, name):
    with pytest.raises(terrace.CompileError, match=f"the emulator .* {name}"):
        planted_kernel([line], X)


SUMS = "{float, float, float, float}"
TIED = "=f,=f,=f,=f,0,1,2,3"


def members(name):
    return [f"%{name}.{i} = extractvalue {SUMS} %{name}, {i}" for i in range(4)]


def tied(name, text, source, constraints="", more=""):
    given = ", ".join(f"float %{source}.{i}" if source else "float 0.0" for i in range(4))
    call = f'call {SUMS} asm sideeffect "{text}", "{TIED}{constraints}"({given}{more})'
    return "\n".join([f"%{name} = {call}", *members(name)])


def wgmma(name, source, tile="%tile"):
    text = "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {$0,$1,$2,$3}, $8, $9, 1, 1, 1;"
    return tied(name, text, source, ",l,l", f", i64 {tile}, i64 {tile}")


def keep(name):
    places = [f"%y.{i} = getelementptr float, ptr %own.y, i32 {i}" for i in range(4)]
    return "\n".join(places + [f"store float %{name}.{i}, ptr %y.{i}" for i in range(4)])


PRODUCT = {
    "describe": f"""%start = lshr i64 ptrtoint (ptr addrspace(3) @shared to i64), 4
        %tile = or i64 %start, {128 // 16 << 16 | 256 // 16 << 32}""",
    "copy": f"{copy()}\n{COMMIT}",
    "wait for the copy": wait(0),
    "proxy fence": ptx("fence.proxy.async.shared::cta;"),
    "barrier": BARRIER,
    "fence": "call void @llvm.nvvm.wgmma.fence.sync.aligned()",
    "first": wgmma("a", None),
    "second": wgmma("b", "a"),
    "commit": "call void @llvm.nvvm.wgmma.commit_group.sync.aligned()",
    "wait": tied("c", "wgmma.wait_group.sync.aligned 0;", "b"),
    "keep": keep("c"),
    "last barrier": BARRIER,
    "overwrite": OVERWRITE,
}
UNTIED_WAIT = "call void @llvm.nvvm.wgmma.wait_group.sync.aligned(i64 0)"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"proxy fence": BARRIER, "barrier": PRODUCT["proxy fence"]},
        {"wait": f"{UNTIED_WAIT}\n{tied('c', '', 'b')}"},
    ],
    ids=["writers fence", "readers fence", "tied after the wait"],
)
def test_two_wgmmas_add_up(changes):
    x = random((128, 4), "int32").astype("float32")
    a = x.reshape(8, 2, 8, 4).transpose(0, 2, 1, 3).reshape(64, 8)
    by_thread = (2 * a @ a[:8].T).reshape(4, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).reshape(128, 4)
    assert_matches(run((PRODUCT | changes).values(), 90, x=x), by_thread)


def in_three_warps(line):
    choice = "%some = icmp ult i32 %t, 96\nbr i1 %some, label %then, label %rest"
    return f"{choice}\nthen:\n{line}\nbr label %rest\nrest:"


COMPUTED = "\n".join(f"%z.{i} = uitofp i32 %t to float" for i in range(4))
PRODUCT_FAULTS = {
    "no proxy fence": ({"proxy fence": ""}, "no fence.proxy.async"),
    "proxy fence before the wait": (
        {"wait for the copy": PRODUCT["proxy fence"], "proxy fence": wait(0)},
        "no fence.proxy.async",
    ),
    "proxy fence in too few": (
        {"proxy fence": in_three_warps(PRODUCT["proxy fence"])},
        "thread 96 wrote, with no fence.proxy.async",
    ),
    "no barrier": ({"barrier": ""}, "starts a wgmma that reads .* no barrier between"),
    "no fence": ({"fence": ""}, "new accumulators, with no wgmma.fence"),
    "written after the fence": (
        {"first": f"{COMPUTED}\n{wgmma('a', 'z')}"},
        "registers it has written, with no wgmma.fence",
    ),
    "no commit": ({"commit": ""}, "in flight, with no wgmma.commit_group"),
    "used before the wait": (
        {"wait": keep("b"), "keep": UNTIED_WAIT},
        "uses the accumulators .* no wgmma.wait_group",
    ),
    "not tied to the wait": ({"wait": UNTIED_WAIT, "keep": keep("b")}, "not tied operands"),
    "stale": ({"keep": keep("a")}, "a later wgmma has taken over"),
    "overwritten in flight": (
        {"commit": f"{PRODUCT['commit']}\n{BARRIER}\n{OVERWRITE}"},
        "writes shared memory that a wgmma is reading",
    ),
    "overwritten after one warp's wait": ({"last barrier": ""}, "in each of its warps"),
    "overwritten by the last to wait": (
        {
            "last barrier": "%last = icmp eq i32 %t, 127\nbr i1 %last, label %then, label %rest",
            "overwrite": f"then:\n{OVERWRITE}\nbr label %rest\nrest:",
        },
        "127 writes shared memory that a wgmma read, with no barrier",
    ),
    "never waited for": ({"wait": "", "keep": "", "overwrite": ""}, "ends with a wgmma in flight"),
    "three warps": (
        {"second": in_three_warps(wgmma("b", "a")), "wait": "", "keep": ""},
        "0 is at a wgmma, and thread 96 is at a barrier",
    ),
    "descriptors differ": (
        {"first": f"%mine = add i64 %tile, %wide\n{wgmma('a', None, '%mine')}"},
        "1 gives a wgmma other descriptors",
    ),
}


@pytest.mark.parametrize("name", PRODUCT_FAULTS)
def test_a_fault_around_a_wgmma_is_reported(name):
    changes, message = PRODUCT_FAULTS[name]
    with pytest.raises(Fault, match=f"block 0 of the kernel planted, .*thread .*{message}"):
        run((PRODUCT | changes).values(), 90)


def test_a_wgmma_needs_hopper_and_a_whole_warpgroup():
    with pytest.raises(Fault, match="needs capability 90, not 100"):
        run(PRODUCT.values(), 100)
    with pytest.raises(Fault, match="its warpgroup has only 64 threads"):
        run(PRODUCT.values(), 90, threads=64)
