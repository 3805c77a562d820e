"""Writing a model's weights, each at the place that `place-weights` gave it."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from torch_mlir import ir

from terrace.errors import InvalidModelError
from terrace.loading.manifest import CHUNK_BYTES, FileFacts
from terrace_dialects.workspace import Workspace
from terrace_passes.bufferize.place_weights import weight_layout


def _pieces(module: ir.Module) -> Iterator[memoryview]:
    """Until now, a packed weight has only been a view of its source."""
    weights, end = Workspace.current().weights, 0
    for place in weight_layout(module):
        array = np.ascontiguousarray(weights[place.key])
        if array.nbytes != place.size:
            raise InvalidModelError(
                f"the weight {place.key!r} has {array.nbytes} bytes, not {place.size}"
            )
        yield memoryview(bytes(place.offset - end))
        yield array.reshape(-1).view(np.uint8).data
        end = place.offset + place.size


def _chunks(pieces: Iterator[memoryview]) -> Iterator[memoryview | bytes]:
    """Writing whole, aligned ones lets the page cache hold the file in huge pages."""
    held, size = list[memoryview](), 0
    for rest in pieces:
        while len(rest) >= (room := CHUNK_BYTES - size):
            yield b"".join([*held, rest[:room]]) if size else rest[:room]
            held, size, rest = [], 0, rest[room:]
        held.append(rest)
        size += len(rest)
    yield b"".join(held)


def write_weights(module: ir.Module, path: Path) -> FileFacts:
    """Another thread writes each chunk while the next is being packed."""
    crc = 0
    with path.open("wb") as file, ThreadPoolExecutor(1) as writer:
        writing = writer.submit(file.tell)
        for chunk in _chunks(_pieces(module)):
            writing.result()
            writing = writer.submit(file.write, chunk)
            crc = zlib.crc32(chunk, crc)
        writing.result()
        return FileFacts(file.tell(), crc)
