from terrace_passes.backend import Backend
from terrace_passes.gpu.absorb_casts import absorb_casts
from terrace_passes.gpu.align_factors import align_factors
from terrace_passes.gpu.build_block_tiles import build_block_tiles
from terrace_passes.gpu.choose_block_tiles import choose_block_tiles
from terrace_passes.gpu.convert_to_nvvm import convert_to_nvvm
from terrace_passes.gpu.fuse_producers import fuse_producers
from terrace_passes.gpu.fuse_rows import fuse_rows
from terrace_passes.gpu.fuse_samples import fuse_samples
from terrace_passes.gpu.insert_transfers import insert_transfers
from terrace_passes.gpu.lower_runtime_calls import lower_runtime_calls
from terrace_passes.gpu.lower_tile_ops import lower_tile_ops
from terrace_passes.gpu.move_constants import move_constants
from terrace_passes.gpu.outline_gpu_kernels import outline_gpu_kernels
from terrace_passes.gpu.pack_weights import pack_weights
from terrace_passes.gpu.split_sums import split_sums
from terrace_passes.gpu.target import GpuTarget
from terrace_passes.simplify.fold_constants import fold_constants

GPU = Backend(
    GpuTarget,
    prepare_contractions=[absorb_casts, align_factors, fold_constants, pack_weights],
    fuse=[fuse_producers, fuse_samples, split_sums, fuse_rows],
    tile=[choose_block_tiles],
    place_constants=[move_constants],
    place_buffers=[insert_transfers],
    emit_kernels=[outline_gpu_kernels, build_block_tiles, lower_tile_ops],
    lower_calls=[lower_runtime_calls, convert_to_nvvm],
    leaves={"gpu", "nvvm", "llvm", "terrace.architecture"},
)
