"""The errors that Terrace raises."""


class TerraceError(Exception):
    """The base of them all."""


class InvalidModelError(TerraceError):
    """The source or the saved model cannot be read, or contradicts itself."""


class UnsupportedError(TerraceError):
    """The model is valid, but uses something that Terrace does not implement."""


class InputError(TerraceError):
    """An argument or an input tensor is not what the model expects."""


class ResourceError(TerraceError):
    """The machine lacks something: memory, a GPU, a tool, a package, or a place to write."""


class CompileError(TerraceError):
    """The compiler itself failed. This is a fault in Terrace."""
