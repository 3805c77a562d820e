"""The pages that docs/reference.py writes from docstrings."""

import runpy
from pathlib import Path

import pytest

from terrace_passes import flags

DOCS = Path(__file__).parents[2] / "docs"
SCRIPT = runpy.run_path(str(DOCS / "reference.py"))


@pytest.mark.parametrize("page", SCRIPT["PAGES"], ids=lambda page: page.name)
def test_the_page_is_up_to_date(page):
    assert page.read_text("utf-8") == SCRIPT["render"](page), "run `make docs`"


def test_every_pass_is_described():
    page = SCRIPT["render"](DOCS / "passes.md")
    for name, each in flags.PASSES.items():
        assert f"### `{name}`\n" in page
        assert each.summary in page
