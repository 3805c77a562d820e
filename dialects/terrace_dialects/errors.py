"""What builders and passes raise. The `terrace` package turns these into its public errors."""


class IllFormed(Exception):
    """Operands, attributes or IR that have no meaning, such as shapes that cannot agree."""


class NotSupported(Exception):
    """Something that has a meaning which Terrace does not implement."""
