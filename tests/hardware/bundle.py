"""Build a folder that checks GPU models on real hardware, with no compiler and only NumPy."""

import argparse
import json
import platform
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree

import terrace
from support.gpu_models import CASES, Case
from terrace.loading.native import loader_name, runtime_file

LIMIT_BYTES = 50_000_000
TOO_LARGE = {"resnet18"}
LOADER = [
    "__init__.py",
    "api.py",
    "cache_objects.py",
    "errors.py",
    "options.py",
    "quantized.py",
    "report.py",
    "version.py",
]


def write_case(case: Case, folder: Path, emulate: bool) -> None:
    model = case.compile(target="cuda", emulate=emulate)
    model.save(folder / "model")
    module = case.module.requires_grad_(False)
    for number, arguments in enumerate(case.calls):
        arrays = {f"input{i}": x.numpy() for i, x in enumerate(arguments)}
        results = pytree.tree_leaves(module(*arguments))
        arrays |= {f"output{i}": y.numpy() for i, y in enumerate(results)}
        np.savez(folder / f"call{number}.npz", **arrays)
    (folder / "case.json").write_text(json.dumps({"tolerance": case.tolerance, "tf32": case.tf32}))
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, case.calls[-1], check_trace=False).save(folder / "pytorch.pt")


def build(folder: Path, names: list[str], emulate: bool) -> int:
    """Gives its size."""
    if (folder / "check.py").exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    package = Path(terrace.__file__).parent
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package / "loading", folder / "terrace/loading", ignore=litter)
    for name in LOADER:
        shutil.copy(package / name, folder / "terrace")
    (folder / "terrace/native").mkdir()
    shutil.copy(runtime_file(loader_name(platform.machine())), folder / "terrace/native")
    shutil.copy(Path(__file__).with_name("check.py"), folder)
    for name in names:
        write_case(CASES[name](), folder / "cases" / name, emulate)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=[n for n in CASES if n not in TOO_LARGE])
    parser.add_argument("--emulate", action="store_true", help="to try the check without a GPU")
    arguments = parser.parse_args()
    size = build(arguments.folder, arguments.cases, arguments.emulate)
    print(
        f"Wrote {size / 1e6:.1f} MB. On a machine with a GPU: python3 {arguments.folder}/check.py"
    )
    if size > LIMIT_BYTES:
        raise SystemExit(f"That is over the limit of {LIMIT_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
