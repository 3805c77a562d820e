"""What comes between attention's first product and its softmax, and the keys that it rules out."""

import math
from collections.abc import Callable

from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import across
from terrace_passes.gpu.steps.attention_schedule import Tile
from terrace_passes.gpu.steps.running_softmax import Rows, Share
from terrace_passes.gpu.thread import Buffers, Thread
from terrace_passes.vectorize.lanes import negate

_LEAST_STEPS = 3
"""With fewer stages of keys, telling them apart would cost more than it could save."""


class Masks:
    def __init__(
        self,
        scoring: Step,
        attending: Attending,
        tile: Tile,
        keys: Index,
        point_at: Callable[[Index], Point],
        buffers: Buffers,
    ) -> None:
        """`point_at` gives the result's point for a row of the block."""
        self._scoring, self._attending, self._tile = scoring, attending, tile
        self._keys, self._point_at, self._buffers = keys, point_at, buffers

    def seen_by(self, row: Index) -> Index:
        """How many keys, from the first, a row of the block may see."""
        limit = self._attending.limit_at(self._point_at(row))
        return self._keys if limit is None else index.maximum(index.minimum(limit, self._keys), 0)

    @property
    def has_an_edge(self) -> bool:
        return bool(self._attending.op.limit) or self._keys % self._tile.keys != 0

    @property
    def is_short(self) -> bool:
        return isinstance(self._keys, int) and self._keys < _LEAST_STEPS * self._tile.keys

    def _thread(self, most: int) -> Thread:
        return Thread(self._buffers, math.gcd(most, index.alignment(self._keys)))

    def _score(self, thread: Thread, row: Index, key: Index, products: ir.Value) -> ir.Value:
        """A key beyond the last is given the masks of the last."""
        if self._keys % self._tile.keys != 0:
            key = index.minimum(key // thread.width, self._keys // thread.width - 1) * thread.width
        point = self._attending.score_at(self._point_at(row), key + thread.lane)
        return thread.results(self._scoring, [point], [products])[0]

    def _through_epilogue(self, share: Share, products: Rows, first_key: Index) -> Rows:
        thread, found = self._thread(share.run), list[list[Scalar]]()
        for row, own in zip(share.rows, products, strict=True):
            found.append([])
            for i in range(0, len(own), thread.width):
                run = values.from_lanes([x.value for x in own[i : i + thread.width]])
                run = self._score(
                    thread, row, first_key + share.first_column + share.columns[i], run
                )
                found[-1] += [Scalar(x, share.dtype) for x in values.lanes_of(run, thread.width)]
        return found

    def apply(self, share: Share, first_key: Index, is_at_an_edge: bool) -> Rows:
        """From one stage's products to its scores. At an edge, some rows see only some keys."""
        scores = share.read()
        if self._scoring.epilogue:
            scores = self._through_epilogue(share, scores, first_key)
        if not is_at_an_edge:
            return scores
        return [
            self._hide_the_unseen(share, own, self.seen_by(row) - first_key)
            for row, own in zip(share.rows, scores, strict=True)
        ]

    def _hide_the_unseen(self, share: Share, row: list[Scalar], seen: Index) -> list[Scalar]:
        seen = index.maximum(index.minimum(seen, self._tile.keys), 0)
        left = narrow.to_word(seen - share.first_column)
        tests = (values.compare("slt", narrow.to_word(i), left) for i in share.columns)
        return [
            Scalar(a, dtypes.BOOL).select(x, -math.inf) for a, x in zip(tests, row, strict=True)
        ]

    def _is_open(self, step: Index, block: Block) -> ir.Value:
        """Whether some score of a stage is more than minus infinity, if its product is 0."""
        thread, dtype = self._thread(4), dtypes.from_mlir(self._attending.op.total.type)
        in_a_row, zero = self._tile.keys // thread.width, Scalar.constant(0, dtype)
        key = step * self._tile.keys + block.thread % in_a_row * thread.width

        def look(row: Index, state: State) -> State:
            is_open = Scalar(self._score(thread, row, key, zero.value), dtype).ne(-math.inf)
            return [values.apply("arith.ori", [state[0], across("arith.ori", is_open.value)])]

        first, apart = block.thread // in_a_row, block.threads // in_a_row
        none = Scalar.constant(0, dtypes.BOOL)
        (own,) = control.for_range(first, self._tile.rows, [none.value], look, apart)
        return block.scan(Scalar(own, dtypes.BOOL), Scalar.__or__, none)[1].value

    def trim(self, start: Index, stop: Index, block: Block) -> tuple[Index, Index]:
        """A range of stages, without those at its ends that are masked for the whole block."""
        if self.is_short or not self._scoring.epilogue:
            return start, stop

        def is_masked(step: Index, remains: ir.Value) -> ir.Value:
            def look() -> State:
                return [negate(self._is_open(step, block))]

            return control.if_else(remains, look, lambda: [remains])[0]

        last = control.count_while(
            stop, -1, lambda i: is_masked(i - 1, index.compare("slt", start, i))
        )
        first = control.count_while(
            start, 1, lambda i: is_masked(i, index.compare("slt", i + 1, last))
        )
        return first, last
