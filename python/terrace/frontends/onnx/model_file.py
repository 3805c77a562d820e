"""Reading an ONNX file, without copying the weights that are most of it."""

import copy
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from terrace.errors import InvalidModelError
from terrace.frontends.onnx import protos
from terrace.frontends.onnx.external_data import OWN_FILE, ExternalData
from terrace_dialects.errors import IllFormed, NotSupported

_SYNTAX_ERRORS = (
    json_format.Error,
    text_format.Error,
    onnx.parser.ParseError,
    IndexError,
    RecursionError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""ONNX's parser lets some errors of C++ through, such as that of a number which is too large."""
_LARGE_BYTES = 2**14
_VARINT, _DELIMITED = 0, 2
"""Protobuf's wire types. The messages around a weight's bytes have no others."""


def read_bytes(path: Path) -> memoryview:
    """NumPy asks for huge pages, which fill several times as fast."""
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise InvalidModelError(f"{path} is not an ONNX model: those have at most 2 GB in one file")
    return np.fromfile(path, np.uint8).data.toreadonly()


def parse(content: memoryview, path: Path, is_text: bool) -> onnx.ModelProto:
    """A binary model's large initializers stay in `content`, as external data in `OWN_FILE`."""
    try:
        model = _parse_text(bytes(content), path) if is_text else _parse_around_weights(content)
    except DecodeError:
        raise InvalidModelError(f"{path} is not an ONNX model, or is truncated") from None
    if not model.HasField("graph"):
        raise InvalidModelError(f"{path} is not an ONNX model: it has no graph")
    return model


def _is_in_own_file(tensor: onnx.TensorProto) -> bool:
    return protos.external_entries(tensor).get("location") == OWN_FILE


def needs_its_file(model: onnx.ModelProto) -> bool:
    return any(map(_is_in_own_file, model.graph.initializer))


def as_written(tensor: onnx.TensorProto, external: ExternalData | None) -> onnx.TensorProto:
    """With the data that `parse` left out, for readers other than ours."""
    if external is None or not _is_in_own_file(tensor):
        return tensor
    data = external.read(tensor.name, protos.external_entries(tensor), protos.byte_size(tensor))
    whole = copy.copy(tensor)
    whole.ClearField("external_data")
    whole.data_location, whole.raw_data = tensor.DEFAULT, data.tobytes()
    return whole


def _parse_text(content: bytes, path: Path) -> onnx.ModelProto:
    """As for `onnx.load`, the suffix says which of the text forms it is in."""
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    if form in (None, "protobuf"):
        raise InvalidModelError(
            f"{path} is text, not an ONNX model. A model in one of ONNX's text forms needs the "
            "suffix .onnxtxt, .textproto or .json"
        )
    try:
        source = content.decode("utf-8-sig")
        if form == "onnxtxt":  # `onnx.load` would warn that the form is experimental.
            return onnx.parser.parse_model(source)
        return onnx.load_model_from_string(source, form)
    except _SYNTAX_ERRORS as error:
        said = error.args[0] if len(error.args) == 1 else error
        reason = textwrap.shorten(protos.text(said if isinstance(said, bytes) else str(said)), 300)
        raise InvalidModelError(f"{path} is not an ONNX model in {form} form: {reason}") from None


class _Span(NamedTuple):
    start: int
    stop: int


def _varint(content: memoryview, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError


def _merge_around(
    message: Message, content: memoryview, span: _Span, number: int
) -> Iterator[_Span]:
    """Merge the span into `message` in order, but for the large values of the field `number`.

    Protobuf has no way to skip a field or to refer to its bytes, so this finds where each one ends.
    """
    merged = position = span.start
    while position < span.stop:
        tag, after_tag = _varint(content, position)
        if tag >> 3 == 0 or tag & 7 not in (_VARINT, _DELIMITED):
            break  # Protobuf refuses the rest or reads it, and much sooner.
        size, start = _varint(content, after_tag)
        stop = start + size * (tag & 7 == _DELIMITED)
        if tag >> 3 == number and stop - start >= _LARGE_BYTES and stop <= span.stop:
            message.MergeFromString(bytes(content[merged:position]))
            yield _Span(start, stop)
            merged = stop
        elif position - merged > _LARGE_BYTES:  # So that no copy is as large as the file.
            message.MergeFromString(bytes(content[merged:position]))
            merged = position
        position = stop
    message.MergeFromString(bytes(content[merged : span.stop]))


def _is_all_data(tensor: onnx.TensorProto, size: int) -> bool:
    """Whether so many bytes are what it lacks. Any other tensor gets its error from importing."""
    with suppress(IllFormed, NotSupported):
        is_bare = not (tensor.external_data or tensor.data_location or tensor.HasField("raw_data"))
        return is_bare and not tensor.HasField("segment") and protos.byte_size(tensor) == size
    return False


def _read_initializer(tensor: onnx.TensorProto, content: memoryview, span: _Span) -> None:
    skipped = list(_merge_around(tensor, content, span, tensor.RAW_DATA_FIELD_NUMBER))
    if len(skipped) == 1 and _is_all_data(tensor, skipped[0].stop - skipped[0].start):
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=OWN_FILE)
        tensor.external_data.add(key="offset", value=str(skipped[0].start))
    elif skipped:
        tensor.ParseFromString(bytes(content[span.start : span.stop]))


def _parse_around_weights(content: memoryview) -> onnx.ModelProto:
    model = onnx.ModelProto()
    for whole in _merge_around(model, content, _Span(0, len(content)), model.GRAPH_FIELD_NUMBER):
        graph = model.graph
        for span in _merge_around(graph, content, whole, graph.INITIALIZER_FIELD_NUMBER):
            _read_initializer(graph.initializer.add(), content, span)
    return model
