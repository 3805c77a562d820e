"""How compile time grows with the number of kernels."""

import argparse
import itertools
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

import harness
import terrace


def chain(kernels: int) -> tuple[onnx.ModelProto, np.ndarray, np.ndarray]:
    """Linear layers with a ReLU, an input and its output. No two layers have the same shape, so
    each is a kernel of its own that LLVM must compile."""
    random = np.random.default_rng(0)
    widths = _widths(kernels, random)
    x = expected = random.standard_normal((6, widths[0])).astype(np.float32)
    nodes, weights = [], []
    for layer, shape in enumerate(itertools.pairwise(widths)):
        weight = random.dirichlet(np.full(shape[0], 0.02), shape[1]).T.astype(np.float32)
        bias = (random.standard_normal(shape[1]) / 10).astype(np.float32)
        expected = np.maximum(expected @ weight + bias, 0)
        weights += [
            numpy_helper.from_array(weight, f"w{layer}"),
            numpy_helper.from_array(bias, f"b{layer}"),
        ]
        nodes.append(
            helper.make_node("Gemm", [f"x{layer}", f"w{layer}", f"b{layer}"], [f"y{layer}"])
        )
        nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [6, widths[i]])
        for i in (0, kernels)
    )
    return (
        helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights)),
        x,
        expected,
    )


def _widths(layers: int, random: np.random.Generator) -> list[int]:
    widths, used = [32], set()
    while len(widths) <= layers:
        shape = (widths[-1], int(random.integers(16, 144)))
        if shape not in used:
            used.add(shape)
            widths.append(shape[1])
    return widths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", type=int, default=[200, 2000])
    counts = parser.parse_args().kernels
    harness.use_an_empty_cache()
    terrace.compile(chain(2)[0], cache=False)  # Pays for importing the compiler.
    print(f"{'kernels':>8}{'seconds':>10}{'ms a kernel':>14}")
    for count in counts:
        model, x, expected = chain(count)
        started = time.perf_counter()
        compiled = terrace.compile(model, cache=False)
        seconds = time.perf_counter() - started
        if not harness.error_of([compiled(x)], [expected]) < harness.TOLERANCE:
            raise SystemExit(f"the chain of {count} is wrong")
        print(f"{count:8}{seconds:10.1f}{1000 * seconds / count:14.1f}")


if __name__ == "__main__":
    main()
