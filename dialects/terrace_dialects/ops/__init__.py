"""The dialect's ops and their builders, in one namespace."""

from terrace_dialects.kinds import KINDS
from terrace_dialects.ops.attention import AttentionOp, attention
from terrace_dialects.ops.base import (
    INLINE_LIMIT,
    AnyWeight,
    ConstantOp,
    IotaOp,
    LayerWeightOp,
    SizesOp,
    TensorOp,
    WeightOp,
    by_layer,
    constant,
    derived,
    fold,
    fold_layers,
    iota,
    is_constant,
    known_number,
    known_value,
    layer_constant,
    layer_values,
    shape_of,
    weight_name,
    weight_names,
)
from terrace_dialects.ops.contraction import (
    BlockMatmulOp,
    ConvOp,
    MatmulOp,
    PackOp,
    matmul,
    packed_terms,
)
from terrace_dialects.ops.control import GeneralizeOp, counted_loop, if_else, loop, stacked_types
from terrace_dialects.ops.guards import (
    ReadSizesOp,
    RequireOp,
    literal_text,
    named,
    read_sizes,
    require,
)
from terrace_dialects.ops.indexing import (
    GatherOp,
    NonZeroOp,
    ScatterOp,
    coordinates_along,
    flat_positions,
    gather,
    nonzero,
    positions_along,
    put_along,
    put_at,
    scatter,
    take_along,
    take_at,
    wrap_indices,
)
from terrace_dialects.ops.layers import RepeatOp, YieldOp, repeat_layer
from terrace_dialects.ops.movement import (
    BroadcastOp,
    ReshapeOp,
    TransposeOp,
    broadcast,
    broadcast_shape,
    conform,
    move_axis,
    repeat,
    replaced,
    require_sizes,
    reshape,
    squeeze,
    stretch,
    transpose,
    unsqueeze,
    with_rank,
)
from terrace_dialects.ops.ordering import ArgSortOp, NmsOp, ScanOp, argsort, nms, scan
from terrace_dialects.ops.parts import (
    ConcatOp,
    PadOp,
    SliceOp,
    concat,
    narrow,
    pad,
    split,
    strided_slice,
)
from terrace_dialects.ops.pointwise import (
    BinaryOp,
    BitcastOp,
    CastOp,
    ElementwiseOp,
    FmaOp,
    SelectOp,
    UnaryOp,
    as_tensor,
    bitcast,
    cast,
    elementwise,
    equal,
    maximum,
    minimum,
    not_equal,
    select,
    widen,
)
from terrace_dialects.ops.quantization import DequantizeOp, QuantizeOp, dequantize, quantize
from terrace_dialects.ops.reduction import AdaptivePoolOp, PoolOp, ReduceOp, identity_of, reduce
from terrace_dialects.ops.routines import RoutineOp
from terrace_dialects.ops.runtime import (
    AllocOp,
    ArchitectureOp,
    ArenaOp,
    CheckOp,
    FreeOp,
    LaunchOp,
    OutputOp,
    PreparedOp,
    ScratchOp,
    TransferOp,
    UnpreparedOp,
    WeightsOp,
)
from terrace_dialects.ops.state import (
    AssignOp,
    ChangeOp,
    CopyOp,
    DuplicateOp,
    ReadLengthOp,
    StateOp,
    StatesOp,
)
from terrace_dialects.ops.storage import GatherColumnsOp, UnpackOp, packed_bytes
from terrace_dialects.ops.sums import AttendOp, ContractBlocksOp, ContractOp, TransformOp
from terrace_dialects.ops.tiles import PIECE
from terrace_dialects.ops.winograd import WinogradInputOp, WinogradOutputOp
