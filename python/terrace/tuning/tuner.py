"""Tuning a model: first what kernels it has, and then how each is scheduled."""

import time
from collections.abc import Callable

from rich.console import Console
from rich.progress import Progress
from torch_mlir import ir

from terrace.tuning.plans import PlanSearch
from terrace.tuning.search import Search
from terrace.tuning.store import Store
from terrace.tuning.trials import Trials

_SHARE_FOR_PLANS = 0.6


def tune(
    module: ir.Module, store: Store, trials: Trials, seconds: float, fuse: Callable[[], None]
) -> None:
    """`fuse` takes `module` through that phase, with the results that are stored by then."""
    console, started, shares = Console(stderr=True), time.monotonic(), [1.0, 1.0]
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Tuning", total=seconds)

        def report(search: int, left: float) -> None:
            shares[search] = left
            description = f"Tuning: {1 - shares[0] * shares[1]:.1%} saved"
            progress.update(task, completed=time.monotonic() - started, description=description)

        plans = PlanSearch(module, store, trials)
        plans.run(started + _SHARE_FOR_PLANS * seconds, lambda left: report(0, left))
        fuse()
        Search(module, store, trials).run(started + seconds, lambda left: report(1, left))
