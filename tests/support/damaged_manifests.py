"""Copies of a saved model whose manifests are damaged, by a seeded generator."""

import json
import random

from terrace.loading.manifest import MANIFEST, sealed

PIECES = [b"", b"\0", b"\xff", b'"', b"\\", b"\\u12", b"\\ud83d", b"-", b"9" * 30, b"[" * 9000]
JUNK = [None, True, -1, 2**70, 0.5, "", "x", "../x", [], [[]], {}, {"x": 1}, [1] * 17]


def _in_its_bytes(data, generator):
    at = generator.randrange(len(data))
    return generator.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << generator.randrange(8)]) + data[at + 1 :],
            data[:at] + generator.choice(PIECES) + data[at + generator.randrange(3) :],
            data[:at] + data[generator.randrange(len(data)) :],
        ]
    )


def _in_a_field(data, generator):
    """With a checksum to match, so that what reads the field meets it."""
    holders, places = [fields := json.loads(data)], []
    for holder in holders:
        keys = holder if isinstance(holder, dict) else range(len(holder))
        places += [(holder, key) for key in keys]
        holders += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    holder, key = generator.choice(places)
    if generator.random() < 0.2:
        del holder[key]
    else:
        holder[key] = generator.choice(JUNK)
    return sealed(fields).encode()


def damaged_copies(saved, folder, count):
    data, generator = (saved / MANIFEST).read_bytes(), random.Random(0)
    for number in range(count):
        (copy := folder / str(number)).mkdir(parents=True)
        for path in saved.iterdir():
            if path.name != MANIFEST:
                (copy / path.name).hardlink_to(path)
        (copy / MANIFEST).write_bytes(
            (_in_a_field if number % 2 else _in_its_bytes)(data, generator)
        )
        yield copy
