from terrace_passes.backend import Backend
from terrace_passes.fuse.unroll_layers import unroll_layers
from terrace_passes.gpu.align_factors import align_factors
from terrace_passes.gpu.build_block_tiles import build_block_tiles
from terrace_passes.gpu.choose_block_tiles import choose_block_tiles
from terrace_passes.gpu.compute_scalars import compute_scalars
from terrace_passes.gpu.convert_to_linalg import convert_to_linalg
from terrace_passes.gpu.convert_to_nvvm import convert_to_nvvm
from terrace_passes.gpu.expand_attention import expand_attention
from terrace_passes.gpu.fuse_producers import fuse_producers
from terrace_passes.gpu.fuse_rows import fuse_rows
from terrace_passes.gpu.fuse_samples import fuse_samples
from terrace_passes.gpu.hoist_reshapes import hoist_reshapes
from terrace_passes.gpu.hoist_transposes import hoist_transposes
from terrace_passes.gpu.insert_transfers import insert_transfers
from terrace_passes.gpu.lower_runtime_calls import lower_runtime_calls
from terrace_passes.gpu.lower_tile_ops import lower_tile_ops
from terrace_passes.gpu.merge_products import merge_products
from terrace_passes.gpu.move_constants import move_constants
from terrace_passes.gpu.outline_gpu_kernels import outline_gpu_kernels
from terrace_passes.gpu.pack_weights import pack_weights
from terrace_passes.gpu.repeat_slices import repeat_slices
from terrace_passes.gpu.split_keys import split_keys
from terrace_passes.gpu.split_sums import split_sums
from terrace_passes.gpu.target import GpuTarget
from terrace_passes.gpu.tuning import TUNING
from terrace_passes.simplify.fold_constants import fold_constants
from terrace_passes.simplify.recognize_attention import recognize_attention

GPU = Backend(
    GpuTarget,
    # A residual sum shares a kernel with the next layer's norm.
    prepare_layouts=[unroll_layers, recognize_attention, expand_attention, hoist_transposes],
    prepare_contractions=[
        merge_products,
        hoist_reshapes,
        repeat_slices,
        align_factors,
        fold_constants,
        pack_weights,
    ],
    legalize=[convert_to_linalg, compute_scalars],
    fuse=[fuse_producers, fuse_samples, split_sums, split_keys, fuse_rows],
    tile=[choose_block_tiles],
    place_constants=[move_constants],
    place_buffers=[insert_transfers],
    emit_kernels=[outline_gpu_kernels, build_block_tiles, lower_tile_ops],
    lower_calls=[lower_runtime_calls, convert_to_nvvm],
    tuning=TUNING,
    leaves={"gpu", "nvvm", "llvm", "terrace.architecture"},
)
