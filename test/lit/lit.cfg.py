import os

import lit.formats

build = os.path.abspath(lit_config.params.get("build", "build/dev"))
with open(os.path.join(build, "CMakeCache.txt")) as cache:
    tblgen = next(line for line in cache if line.startswith("GNNC_TBLGEN:")).partition("=")[2]

config.name = "gnnc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_exec_root = os.path.join(build, "lit")
# FileCheck and `not` lie beside mlir-tblgen.
folders = [os.path.join(build, "bin"), os.path.dirname(tblgen.strip()), os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(folders)
config.substitutions.append(("%plugin", os.path.join(build, "lib", "libgnnc_plugin.so")))
