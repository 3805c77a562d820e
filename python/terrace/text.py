"""Showing text that came from a model."""


def printable(text: str) -> str:
    """With escapes for what would move a terminal's cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
