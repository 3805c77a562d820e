"""A model whose every name holds what a terminal, a path, a format or IR would act on."""

import numpy as np
import onnx

from support.onnx_models import parse

ODD = '../\x1b[2J\r\nforged [/red]{0}%n"\\\0'


def write_with_odd_names(path, nodes="[Q] Qy = Add(Qx, Qw)"):
    """Each `Q` becomes `ODD`."""
    mark = "Q" * len(ODD)
    graph = f"(float[Qn, 70] Qx) => (Qy) {{ {nodes} }}".replace("Q", mark)
    model = parse(graph, **{f"{mark}w": np.ones(70, np.float32)})
    if "Qself" in nodes:
        function = '<domain: "Q"> Qself (x) => (y) { y = Q.Qself(x) }'
        model.functions.append(onnx.parser.parse_function(function.replace("Q", mark)))
    path.write_bytes(model.SerializeToString().replace(mark.encode(), ODD.encode()))
    return path


def assert_is_plain(text):
    assert text.replace("\n", "").isprintable() and "\nforged" not in text, repr(text)
