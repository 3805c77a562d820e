import atexit
import os
import runpy
import shutil
import sys
import tempfile

import lit.formats

config = globals()["config"]  # lit provides it.
config.name = "terrace"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.test_source_root, os.pardir, "build", "lit")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.substitutions.append(("FileCheck", "filecheck"))

script, folder = os.path.join(config.test_source_root, "forked_opt.py"), tempfile.mkdtemp()
atexit.register(shutil.rmtree, folder)
runpy.run_path(script)["start_server"](socket := os.path.join(folder, "opt"))
config.substitutions.append(("terrace-opt", f'"{sys.executable}" -S "{script}" "{socket}"'))
