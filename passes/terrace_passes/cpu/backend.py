from terrace_passes.backend import Backend
from terrace_passes.cpu.build_register_tiles import build_register_tiles
from terrace_passes.cpu.choose_tiles import choose_tiles
from terrace_passes.cpu.convert_to_linalg import convert_to_linalg
from terrace_passes.cpu.expand_attention import expand_attention, recognize_attention
from terrace_passes.cpu.fuse_producers import fuse_producers
from terrace_passes.cpu.fuse_tiles import fuse_tiles
from terrace_passes.cpu.inline_sines import inline_sines
from terrace_passes.cpu.lower_runtime_calls import lower_runtime_calls
from terrace_passes.cpu.pack_weights import pack_weights
from terrace_passes.cpu.plan_scratch import plan_scratch
from terrace_passes.cpu.prepare_weights import prepare_weights
from terrace_passes.cpu.skip_padding import skip_padding
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.cpu.tile_kernels import tile_kernels
from terrace_passes.cpu.tuning import TUNING
from terrace_passes.cpu.use_block_products import use_block_products
from terrace_passes.cpu.use_winograd import use_winograd
from terrace_passes.cpu.use_winograd_1d import use_winograd_1d
from terrace_passes.cpu.widen_factors import widen_factors

CPU = Backend(
    CpuTarget,
    prepare_layouts=[recognize_attention, expand_attention],
    prepare_contractions=[
        use_block_products,
        widen_factors,
        skip_padding,
        use_winograd,
        use_winograd_1d,
        pack_weights,
    ],
    legalize=[convert_to_linalg, inline_sines],
    fuse=[fuse_producers, fuse_tiles],
    tile=[choose_tiles, tile_kernels],
    place_buffers=[prepare_weights, plan_scratch],
    emit_kernels=[build_register_tiles],
    lower_calls=[lower_runtime_calls],
    tuning=TUNING,
    last_whole_phase="bufferize",
    leaves={"llvm.call_intrinsic", "llvm.inline_asm", "llvm.inttoptr"},
)
