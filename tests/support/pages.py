"""Reading the docs' pages, and running their code blocks as a reader would.

| A block of | Is |
| --- | --- |
| `python` | Run, with the names that the page's earlier blocks have left. |
| `sh` | Run by bash, unless all of its commands are in `RUN_ELSEWHERE`. |
| `c` | Saved under the name in its first comment, for a later `sh` block to build. |
| `text` | Compared with what the block before it printed. |

Any other block is refused, so none can go untested.
"""

import contextlib
import io
import math
import os
import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
README = CHECKOUT / "README.md"
TUTORIALS = sorted(CHECKOUT.glob("docs/tutorials/**/*.md"))

RUN_ELSEWHERE = {
    "pip install": ("tests/test_packaging.py", "def test_installing_the_wheel"),
    "make demo": ("tests/test_examples.py", 'run("resnet18.py")'),
    "make test": (".ci/run", "make test\n"),
}
"""Commands that install Terrace, each with the file that runs it and the words there that do."""

_DECIMAL = r"-?\d+\.\d+"


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    shown: str | None = None

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def commands(self):
        """Without their comments."""
        lines = (" ".join(line.partition("#")[0].split()) for line in self.code.splitlines())
        return [line for line in lines if line]

    @property
    def is_run_elsewhere(self):
        def is_known(command):
            return command in RUN_ELSEWHERE or command.startswith("pip install ")

        return self.language == "sh" and all(map(is_known, self.commands))

    @property
    def file_name(self):
        found = re.match(r"/\* (\w+\.c)\b", self.code)
        return found and found[1]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    """The page's code, each block with its shown output. One that would not run is an error."""
    found = []
    for token in tokens(page):
        is_html = token.type == "html_block" and "<pre" in token.content
        if token.type not in ("fence", "code_block") and not is_html:
            continue
        block = Block(page, token.map[0] + 1, token.info.strip(), token.content)
        if block.language in ("python", "sh", "c"):
            found.append(block)
        elif block.language == "text" and found and _awaits_output(found[-1]):
            found[-1].shown = block.code
        else:
            raise ValueError(f"{block} is not python, sh or c, nor the text that one prints")
    for number, block in enumerate(found):
        later = [x.code for x in found[number:] if x.language == "sh" and not x.is_run_elsewhere]
        if block.language == "c" and block.file_name not in " ".join(later).split():
            raise ValueError(f"{block} must begin with /* NAME.c, and be built by a later block")
    return found


def _awaits_output(block):
    return block.shown is None and block.language != "c" and not block.is_run_elsewhere


def matches(shown, printed):
    """Spacing is free, `...` stands for anything, and a decimal may be off by a twentieth."""
    parts = re.split(rf"(\.\.\.|{_DECIMAL})", " ".join(shown.split()))
    numbers = [float(part) for part in parts[1::2] if part != "..."]
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (".*?" if part == "..." else f"({_DECIMAL})" for part in parts[1::2])
    found = re.fullmatch("".join(parts), " ".join(printed.split()))
    return bool(found) and all(
        math.isclose(number, float(text), rel_tol=0.05)
        for number, text in zip(numbers, found.groups(), strict=True)
    )


def _run_python(block, names):
    # Tracing reads a model's source file. The empty lines give that the page's line numbers.
    script = Path(f"{block.page.stem}_{block.line}.py").resolve()
    script.write_text("\n" * block.line + block.code, "utf-8")
    code = compile(script.read_bytes(), script, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def _run_shell(block):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", block.code],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{block} failed:\n{done.stdout}"
    return done.stdout


def run(page, folder):
    """Run the page's blocks in order, and give the names that its Python leaves."""
    names, wrong = {"__name__": "__main__"}, []
    with contextlib.chdir(folder):
        for block in blocks(page):
            if block.language == "c":
                Path(block.file_name).write_text(block.code)
            elif not block.is_run_elsewhere:
                is_python = block.language == "python"
                printed = _run_python(block, names) if is_python else _run_shell(block)
                if block.shown is not None and not matches(block.shown, printed):
                    wrong.append(f"{block} shows:\n{block.shown}but prints:\n{printed}")
    assert not wrong, "\n".join(wrong)
    return names
