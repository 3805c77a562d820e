"""Builders that are made of other ops, and define none. The common ones are in this namespace."""

from terrace_dialects.composites.attention import bias_of, spell_out
from terrace_dialects.composites.formulas import (
    arg_reduce,
    batch_norm,
    clamp,
    count_along,
    elu,
    exp,
    floor_divide,
    floor_mod,
    gelu,
    group_norm,
    hard_sigmoid,
    is_nan,
    leaky_relu,
    log,
    log_of_shifted_sum,
    log_softmax,
    log_sum_exp,
    mean,
    polynomial,
    power,
    relu,
    rounds_once,
    scale_and_shift,
    scaled_product,
    sigmoid,
    sign,
    softmax,
    softplus,
    sqrt,
    standardize,
)
from terrace_dialects.composites.narrowing import power_of_two, saturating_cast
from terrace_dialects.composites.quantized import centred, spread
from terrace_dialects.composites.transposed import transposed_convolution
from terrace_dialects.composites.windows import (
    Window,
    adaptive_average_pool,
    adaptive_pool,
    along_channels,
    average_pool,
    convolution,
    max_pool,
    pool,
)
