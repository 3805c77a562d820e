"""Making small models take the paths that only large ones would."""

import random
from contextlib import contextmanager
from unittest import mock

from terrace_passes.cpu import chain_costs, costs, fuse_tiles, use_winograd


@contextmanager
def chaining_everything(seed=0):
    """Every step that can join a chain does, under tiles that the seed picks."""

    def cycles(work, tasks):
        return 2 if tasks == 1 else random.Random(f"{seed} {tasks}").random()

    with (
        mock.patch.object(fuse_tiles, "LEAST_POINTS", 1),
        mock.patch.object(chain_costs, "lone_cycles", lambda *_: 1e9),
        mock.patch.object(costs, "kernel_cycles", cycles),
    ):
        yield


def winograd_tiles_of(size):
    return mock.patch.object(use_winograd.Layer, "tiles", lambda *_: [size])
