"""How compile time grows with the number of ops, on chains whose kernels mostly merge."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import harness
import terrace

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.long_chains import long_chain


def seconds_to_compile(kind: str, length: int) -> float:
    model, x, expected = long_chain(kind, length)
    started = time.perf_counter()
    compiled = terrace.compile(model, cache=False)
    seconds = time.perf_counter() - started
    if not np.array_equal(compiled(x), expected):
        raise SystemExit(f"the {kind} chain of {length} is wrong")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs=2, type=int, default=[2000, 20000])
    lengths = parser.parse_args().lengths
    harness.use_an_empty_cache()
    seconds_to_compile("mixed", 10)  # Pays for importing the compiler.
    for kind in ("elementwise", "mixed"):
        short, long = (seconds_to_compile(kind, length) for length in lengths)
        print(f"{kind}: {short:.1f} s, then {long:.1f} s; {long / short:.1f} times as long")


if __name__ == "__main__":
    main()
