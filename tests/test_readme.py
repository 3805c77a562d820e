"""The README's examples run as they are written, and the docs' links lead somewhere."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from support.arrays import assert_matches, random
from support.onnx_models import parse

CHECKOUT = Path(__file__).parents[1]


def blocks(language):
    text = (CHECKOUT / "README.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,), names = blocks("python"), {}
    exec(example, names)
    assert names["logits"].shape == (8, 1000)
    assert_matches(names["model"](names["x"]), names["resnet18"](names["x"]).detach(), 1e-4)


def test_the_commands(tmp_path):
    graph = "(float[n,3,224,224] x) => (y) { c = Conv<strides = [8, 8]>(x, w)  y = Relu(c) }"
    source, image = parse(graph, w=random((4, 3, 3, 3))), random((1, 3, 224, 224))
    source.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(source, tmp_path / "model.onnx")
    np.save(tmp_path / "image.npy", image)
    image.tofile(tmp_path / "image.bin")
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    script = "".join(block for block in blocks("sh") if not block.startswith("make"))
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    (expected,) = ReferenceEvaluator(source).run(None, {"x": image})
    assert_matches(np.load(tmp_path / "outputs.npz")["y"], expected)
    assert_matches(np.fromfile(tmp_path / "output0.bin", np.float32), expected.ravel())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link():
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / name if name else page
            assert linked.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(linked), f"{page.name} links to {name}#{anchor}"
