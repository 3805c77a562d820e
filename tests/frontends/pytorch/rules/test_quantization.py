"""Every result is compared bit for bit, on inputs that lie on and beside ties between levels."""

import torch
from torch.ao.quantization.fx import _decomposed  # noqa: F401  # This registers the ops.
from torch.utils import _pytree as pytree

from support.torch_cases import Cases, aten
from support.torch_models import tensor

case = Cases("quantization")
ops = torch.ops.quantized_decomposed

U8, I8 = (0, 255, torch.uint8), (-128, 127, torch.int8)
SCALES = torch.tensor([0.1, 0.037, 0.25, 0.0123], dtype=torch.float64)
ZEROS = torch.tensor([3, -7, 0, 1])
_TIES = ((torch.arange(-150, 150) + 0.5) * SCALES[:, None]).float()
TIES = torch.cat([_TIES, _TIES.nextafter(_TIES * 2), _TIES.nextafter(_TIES * 0)], 1)
LEVELS = torch.arange(-128, 128, dtype=torch.int8).repeat(4, 1)


def bits(*results):
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    leaves = pytree.tree_leaves(results)
    return [x.view(integers[x.itemsize]) if x.is_floating_point() else x for x in leaves]


@case(TIES, LEVELS, SCALES, ZEROS)
def per_tensor(x, q, scales, zeros):
    quantize, dequantize = ops.quantize_per_tensor, ops.dequantize_per_tensor
    bounds = zeros[1], zeros[0], torch.int8
    return bits(
        [quantize(x, 0.1, 3, *U8), quantize(x.half(), 0.037, -5, -8, 7, torch.int8)],
        [quantize(x, 0.1, 300, *U8), quantize(x, 1e-4, 9, 0, 65535, torch.uint16)],
        quantize(x, 1e-6, 2, -(2**31), 2**31 - 1, torch.int32),
        [
            quantize.tensor(x, scales[1], zeros[1], *I8),
            quantize.tensor2(x, scales[0], zeros[0], *bounds),
        ],
        [dequantize(q, 0.1, 3, *I8), dequantize(q, 0.037, 300, *I8)],
        [dequantize(q, 0.1, 3, *I8, out_dtype=t) for t in (torch.bfloat16, torch.float64)],
        dequantize.tensor(q, scales[1], zeros[1], *I8),
        dequantize.tensor2(q, scales[0], zeros[0], *bounds),
        ops.convert_element_type.no_fuse(x, torch.float16),
    )


@case(TIES, LEVELS, ZEROS)
def per_channel(x, q, zeros):
    quantize, dequantize = ops.quantize_per_channel, ops.dequantize_per_channel
    return bits(
        [quantize(x, s, ZEROS, 0, *I8) for s in (SCALES, SCALES.float(), SCALES.half())],
        quantize(x.T, SCALES, zeros, 1, -127, 127, torch.int8),
        [dequantize(q, s, ZEROS, 0, *I8) for s in (SCALES, SCALES.float().double(), SCALES.half())],
        [dequantize(q.T, SCALES, None, -1, *I8), dequantize(q, SCALES, zeros, 0, *I8)],
        ops.fake_quant_per_channel(x, SCALES, ZEROS, 0, -8, 7),
    )


@case(TIES, LEVELS)
def per_token_and_group(x, q):
    rows = SCALES[:, None], ZEROS[:, None]
    scales, zeros = SCALES.float()[:, None].repeat(1, 2), torch.stack([ZEROS, -ZEROS], 1)
    return bits(
        [ops.quantize_per_token(x, *rows, *I8), ops.dequantize_per_token(q, *rows, *I8, x.dtype)],
        ops.quantize_per_channel_group(x, scales, zeros, -8, 7, torch.int8, 450),
        ops.quantize_per_channel_group(x, *rows, *I8, 1024),
        [
            ops.dequantize_per_channel_group(q, scales, z, *I8, 128, x.dtype)
            for z in (None, zeros, zeros.float(), zeros + 0.3)
        ],
    )


@case((5, 64))
def chosen_parameters(x):
    def round_trip(quantize, dequantize, parameters, kind, *result):
        levels = quantize(x, *parameters, *kind)
        return (
            parameters[0].to(torch.float64),
            parameters[1].to(torch.int32),
            levels,
            dequantize(levels, *parameters, *kind, *result),
        )

    whole = ops.quantize_per_tensor.tensor, ops.dequantize_per_tensor.tensor
    tokens = ops.quantize_per_token, ops.dequantize_per_token
    return bits(
        round_trip(*whole, ops.choose_qparams.tensor(x, 0, 127, 1e-7, torch.uint8), U8),
        round_trip(*whole, ops.choose_qparams_symmetric.tensor(x, 0, 255, 1e-7, torch.uint8), U8),
        round_trip(*tokens, ops.choose_qparams_per_token(x, torch.int8), I8, x.dtype),
        round_trip(*tokens, ops.choose_qparams_per_token_asymmetric(x, torch.int8), I8, x.dtype),
        ops._choose_qparams_per_token_asymmetric_impl(x.abs().bfloat16(), torch.int8),
        [ops.choose_qparams.tensor(y, -128, 127, 1e-7, torch.int8) for y in (x * 0, x.half())],
    )


@case(TIES, SCALES.float(), ZEROS.int())
def fake(x, scales, zeros):
    whole, channels = torch.fake_quantize_per_tensor_affine, torch.fake_quantize_per_channel_affine
    switched = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams
    return bits(
        [whole(y, 0.1, 3, 0, 127) for y in (x, x.half(), x.double())],
        [whole(x, 1e-4, 0, -(2**20), 2**20), whole(x, scales[1], zeros[1], -128, 127)],
        [switched(x, scales[0], zeros[0], zeros[i].long(), 0, 255)[0] for i in (2, 3)],
        [channels(y, scales, zeros, 0, -127, 127) for y in (x, x.half(), x.double())],
        [channels(x.T, scales, z, 1, -128, 127) for z in (ZEROS.int(), zeros + 0.0, zeros + 0.3)],
        aten._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1] + 0.5, 0, 15),
        aten._fake_quantize_learnable_per_channel_affine(x, scales, zeros + 0.5, 0, 0, 255),
    )


RANGES = torch.tensor(
    [[-1.3, 2.1], [0.2, 3], [-4, -1], [0, 0], [-1e-4, 3e-4], [0, 1e-3], [torch.inf, -torch.inf]]
)


@case(tensor(7, 40), RANGES, torch.tensor([0, 1]))
def observers(x, ranges, switches):
    def observe(observing, faking, ranges, *settings):
        flags = switches[observing, None], switches[faking, None]
        state = *ranges.T.contiguous(), torch.ones(len(ranges)), torch.ones(len(ranges)).int()
        helper = aten._fused_moving_avg_obs_fq_helper_functional
        result, _, *state = helper(x, *flags, *state, 0.25, *settings)
        return result, state

    return bits(
        observe(0, 1, ranges, 0, 255, 0, True, False),
        observe(1, 1, ranges, -128, 127, 0, True, True),
        observe(1, 0, ranges[:1], 0, 127, -1),
    )


@case((5, 40), (40, 3), dtypes="int8")
def integer_product(a, b):
    return torch._int_mm(a * 14, b * 14)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
