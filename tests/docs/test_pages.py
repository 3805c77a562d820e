"""The code of the README and the tutorials runs as it is written, and links lead somewhere."""

import ctypes.util
import functools
import itertools
import re
import shlex
import tomllib

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support import pages
from support.arrays import assert_matches, random
from support.onnx_models import parse
from support.pages import CHECKOUT, README, TUTORIALS


@pytest.mark.slow
def test_the_readme(tmp_path):
    graph = "(float[n,3,224,224] x) => (y) { c = Conv<strides = [8, 8]>(x, w)  y = Relu(c) }"
    source, image = parse(graph, w=random((4, 3, 3, 3))), random((1, 3, 224, 224))
    source.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(source, tmp_path / "model.onnx")
    np.save(tmp_path / "image.npy", image)
    image.tofile(tmp_path / "image.bin")
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")

    names = pages.run(README, tmp_path)

    assert names["logits"].shape == (8, 1000)
    assert_matches(names["model"](names["x"]), names["resnet18"](names["x"]).detach(), 1e-4)
    (expected,) = ReferenceEvaluator(source).run(None, {"x": image})
    assert_matches(np.load(tmp_path / "outputs.npz")["y"], expected)
    assert_matches(np.fromfile(tmp_path / "output0.bin", np.float32), expected.ravel())


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial(page, tmp_path):
    if page.stem == "gpu" and ctypes.util.find_library("cuda"):
        pytest.skip("it shows the error of a machine that has no driver")
    pages.run(page, tmp_path)


@pytest.mark.parametrize("page", [README, *TUTORIALS], ids=lambda page: page.stem)
def test_every_block_would_be_run(page):
    assert pages.blocks(page)


def test_installing_is_tested_elsewhere():
    for name, words in pages.RUN_ELSEWHERE.values():
        assert words in (CHECKOUT / name).read_text()


def test_what_the_pages_install_is_what_they_are_tested_with():
    pins = re.findall(r"^(\S+)==", (CHECKOUT / "requirements-dev.txt").read_text(), re.MULTILINE)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for block in itertools.chain(*map(pages.blocks, [README, *TUTORIALS])):
        for command in block.commands if block.is_run_elsewhere else ():
            for word in shlex.split(command)[2:]:
                name, *extras = re.findall(r"[^][,]+", word)
                assert name in (".", *pins), f"{block} installs {name}"
                assert set(extras) <= project["optional-dependencies"].keys(), block


@pytest.mark.parametrize(
    "text",
    [
        "```\nls\n```",
        "```bash\nls\n```",
        "    ls",
        "<pre>ls</pre>",
        "- In a list:\n\n  ~~~py\n  pass\n  ~~~",
        "```text\nof no block\n```",
        "```sh\nls\n```\n```text\none\n```\n```text\ntwo\n```",
        "```sh\nmake test\n```\n```text\nnever compared\n```",
        "```c\nint nameless;\n```",
        "```c\n/* unbuilt.c */\n```\n```sh\ncc other.c\n```",
    ],
)
def test_a_block_that_would_not_be_run_is_refused(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(ValueError, match=r"page\.md:\d"):
        pages.blocks(tmp_path / "page.md")


@pytest.mark.parametrize(
    "text",
    [
        "```python\nassert False\n```",
        "```sh\nfalse\ntrue\n```",
        "```sh\necho cat\n```\n```text\ndog\n```",
        "```python\nprint(0.5)\n```\n```text\n0.6\n```",
        "```python\nprint('one two')\n```\n```text\none\n```",
    ],
)
def test_a_wrong_block_fails(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        pages.run(tmp_path / "page.md", tmp_path)


@functools.cache
def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link():
    for page in [README, *CHECKOUT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / name if name else page
            assert linked.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(linked), f"{page.name} links to {name}#{anchor}"
