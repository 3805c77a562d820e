import itertools
from functools import cache

import pytest

import terrace
from support.gpu import EMULATED, driver_of


@pytest.fixture(scope="session")
def _emulated():
    return cache(lambda make_source: terrace.compile(make_source(), **EMULATED))


@pytest.fixture
def save(_emulated, tmp_path):
    """Saves a model with an emulated GPU of its own, whose rules the test must not break."""
    numbers, machines = itertools.count(), []

    def save(make_source):
        _emulated(make_source).save(folder := tmp_path / f"model{next(numbers)}")
        machines.append(driver_of(folder)[1])
        return folder

    yield save
    assert not any(machine.refusals for machine in machines)
