"""Source names on MLIR locations: `loc("layer1.0.conv1"("resnet.py":92:0))`."""

from collections.abc import Iterable, Mapping

from torch_mlir import ir


def source_location(name: str, file: str | None = None, line: int = 0) -> ir.Location:
    return ir.Location.name(name, ir.Location.file(file, line, 0) if file else None)


def merge(locations: Iterable[ir.Location]) -> ir.Location:
    return ir.Location.fused(list(locations))


def renamed(location: ir.Location, names: Mapping[str, str]) -> ir.Location:
    """A name that is not listed may be a path that starts with one that is."""
    if isinstance(location, ir.FusedLoc):
        return merge(renamed(part, names) for part in location.locations)
    if not isinstance(location, ir.NameLoc):
        return location
    start = name = location.name_str
    while start and start not in names:
        start = start.rpartition("/")[0]
    return ir.Location.name(names.get(start, "") + name[len(start) :], location.child_loc)


def source_names(location: ir.Location) -> list[str]:
    """The source ops that an op came from, without repeats."""
    if isinstance(location, ir.FusedLoc):
        return list(dict.fromkeys(n for part in location.locations for n in source_names(part)))
    return [location.name_str] if isinstance(location, ir.NameLoc) else []


def describe(location: ir.Location) -> str:
    """Where an op stands in the user's model, for a message. Empty when that is not known."""
    place = location.child_loc if isinstance(location, ir.NameLoc) else location
    names = ", ".join(map(repr, source_names(location)))
    if not isinstance(place, ir.FileLineColLoc):
        return names
    line = f"{place.filename}:{place.start_line}"
    return f"{names} ({line})" if names else line
