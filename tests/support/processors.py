"""Running a model on a processor that has a target's instructions: this one, or else qemu's."""

import llvmlite.binding as llvm
import pytest

import terrace
from support import c_programs
from terrace.codegen import targets


def runs_here(target):
    return all(map(llvm.get_host_cpu_features().get, targets.features_of(targets.describe(target))))


class Processors:
    def __init__(self, folder):
        self._folder, self._programs, self._count = folder, {}, 0

    def run(self, source, target, feeds, **options):
        """The outputs for each feed."""
        machine = targets.machine_of(targets.describe(target))
        is_native = machine == c_programs.HERE and runs_here(target)
        if not is_native and machine == "x86_64":
            pytest.skip(f"this processor cannot run {target}, and qemu has no AVX-512 or VNNI")
        self._count += 1
        folder = self._folder / str(self._count)
        model = terrace.compile(source, target=target, options=terrace.Options(**options))
        if is_native:
            return [list(model.run(feed).values()) for feed in feeds]
        model.save(folder)
        if machine not in self._programs:
            built = c_programs.build_example(folder, self._folder / machine, machine)
            self._programs[machine] = built
        launcher = c_programs.qemu(machine, "max")
        inputs = ([feed[spec.name] for spec in model.inputs] for feed in feeds)
        return [
            c_programs.run_example(self._programs[machine], folder, x, launcher)[0] for x in inputs
        ]
