"""Compile one source in this process, and print as JSON the seconds that each part took.

It uses only what every release has, so that `compile_time.py` can run it with an earlier one.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx

import terrace
import terrace.frontends.onnx.importer
from terrace_passes.framework import Phase

WARM_UP = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }'
"""It makes the compiler load its modules."""
SECONDS = Counter[str]()


def time_calls(owner: Any, name: str, part: Callable[..., str]) -> None:
    """Less the time of the parts within it."""
    function = getattr(owner, name)

    def timed(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter() - SECONDS.total()
        result = function(*args, **kwargs)
        SECONDS[part(*args)] += time.perf_counter() - SECONDS.total() - started
        return result

    setattr(owner, name, timed)


def decoder_compile(name: str) -> Callable[[], Any]:
    import torch
    import transformers

    import terrace.frontends.pytorch.importer

    source = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    source.config.use_cache = False
    time_calls(terrace.frontends.pytorch.importer, "import_pytorch", lambda *_: "import")
    time_calls(torch.export, "export", lambda *_: "export")
    time_calls(torch.export.ExportedProgram, "run_decompositions", lambda *_: "decompose")
    example = torch.zeros((1, 16), dtype=torch.int64)
    return lambda: terrace.compile(source, (example,), shapes={"input_ids": (1, "length")})


def main(source: str) -> None:
    run = (lambda: terrace.compile(source)) if source.endswith(".onnx") else decoder_compile(source)
    terrace.compile(onnx.parser.parse_model(WARM_UP), cache=False)
    time_calls(terrace.frontends.onnx.importer, "import_onnx", lambda *_: "import")
    time_calls(Phase, "run", lambda phase, *_: phase.name)
    started = time.perf_counter()
    run()
    SECONDS["rest"] = time.perf_counter() - started - SECONDS.total()
    print(json.dumps(SECONDS))


if __name__ == "__main__":
    main(sys.argv[1])
