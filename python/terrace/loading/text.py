"""Showing and storing text that came from a model."""

import re


def printable(text: str) -> str:
    """With escapes for what would move a terminal's cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """For a message whose line breaks are our own."""
    return "\n".join(map(printable, text.split("\n")))


_ESCAPE = "%([01][0-9A-F]|2[5E]|5C|7F)"
_UNSAFE = rf"[\0-\x1f\x7f\\]|\.(?=\./)|(?={_ESCAPE})%"


def member_name(name: str) -> str:
    """For an archive: with `%XX` for a control character, a backslash, and the start of `../`.

    A leading slash stays. Most ONNX tensors have one, and tools drop it when they unpack.
    """
    return re.sub(_UNSAFE, lambda found: f"%{ord(found[0]):02X}", name)


def name_of_member(member: str) -> str:
    return re.sub(_ESCAPE, lambda found: chr(int(found[1], 16)), member)
