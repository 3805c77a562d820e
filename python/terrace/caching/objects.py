"""The object code of kernels, which serves every model that has them, whatever its weights."""

from collections.abc import Iterable, Mapping

from terrace.caching import folder, records


class ObjectCache:
    """It always remembers its own, for the many builds that tuning and `verify` make."""

    def __init__(self, is_on_disk: bool = False) -> None:
        self._folder = folder.location() / "kernels" if is_on_disk else None
        self._own = dict[str, bytes]()

    def key_of(self, *facts: object) -> str:
        return folder.key_of(*facts) if self._folder else repr(facts)

    def fetch(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Those that it has."""
        return {key: code for key in keys if (code := self._own.get(key) or self._read(key))}

    def _read(self, key: str) -> bytes | None:
        return records.read(self._folder, key) if self._folder else None

    def store(self, objects: Mapping[str, bytes]) -> None:
        self._own |= objects
        if self._folder and objects:
            records.write(self._folder, objects)
