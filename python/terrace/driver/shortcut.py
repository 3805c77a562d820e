"""Finding an ONNX file's model in the cache, without the seconds that the compiler takes to load.

So the key is made of the arguments as they were given, and of all that could change their meaning.
"""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

from terrace.caching import folder, models
from terrace.caching.sources import SourceEntry
from terrace.codegen import cuda_toolkit, host, linking
from terrace.errors import ResourceError
from terrace.frontends.file_kinds import onnx_file
from terrace.loading.model import Model
from terrace.loading.scratch import scratch_folder
from terrace.options import Dim, Options


def _is_plain(given: Any) -> bool:
    """Whether its `repr` says all that there is to it."""
    if type(given) in (dict, list, tuple):
        return all(map(_is_plain, given.items() if isinstance(given, Mapping) else given))
    return given is None or type(given) in (str, Dim) or isinstance(given, Integral)


def entry_for(source: Any, target: Any, options: Options, *others: Any) -> SourceEntry | None:
    """None for another kind of source, and for arguments that only importing can read."""
    switches = {name: x for name, x in vars(options).items() if name != "decompositions"}
    arguments = target, switches, others
    if options.decompositions or options.dump_dir is not None or not _is_plain(arguments):
        return None
    if (path := onnx_file(source)) is None:
        return None
    linkers = list(map(linking.identity, ("x86_64", "aarch64")))
    try:
        toolkit = "cuda" in repr(target).lower() and cuda_toolkit.find().version
    except ResourceError:
        return None
    return SourceEntry(path, arguments, host.processor(), linkers, toolkit, folder.tuning_digest())


def open_model(entry: SourceEntry, threads: int | None) -> Model | None:
    if (key := entry.model_key()) is None:
        return None
    with suppress(OSError), scratch_folder() as scratch:  # Compiling will say what is wrong.
        return models.load(key, scratch / "model", threads)
    return None
