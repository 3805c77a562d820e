"""The decompositions that a user gives for ONNX ops, each of which is an ONNX function."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx.parser

from terrace.errors import InputError
from terrace.frontends.onnx import protos
from terrace.frontends.onnx.registry import qualified


class Decompositions:
    def __init__(self, given: Mapping[Any, Any]) -> None:
        for key in given:
            if not isinstance(key, str):
                raise InputError(
                    f"decompositions has the key {key!r}; name an ONNX op, as in 'domain::Op'"
                )
        self._given = {
            key.removeprefix("ai.onnx::").removeprefix("::"): given[key] for key in given
        }

    def find(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        key = qualified(protos.domain_of(node), protos.text(node.op_type))
        if key not in self._given:
            return None
        found = self._given[key]
        if hasattr(found, "to_function_proto"):  # A function in ONNX Script.
            found = found.to_function_proto()
        if isinstance(found, str):
            try:
                found = onnx.parser.parse_function(found)
            except onnx.parser.ParseError as error:
                raise InputError(f"cannot parse the decomposition of {key!r}: {error}") from None
        if not isinstance(found, onnx.FunctionProto):
            raise InputError(
                f"the decomposition of {key!r} must be an onnx.FunctionProto, the text of one, or "
                f"an ONNX Script function, not a {type(found).__name__}"
            )
        return found
