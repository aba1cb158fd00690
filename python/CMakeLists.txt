find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.12 CONFIG REQUIRED)

pybind11_add_module(_native MODULE NO_EXTRAS
  Artifact.cpp
  Dag.cpp
  Function.cpp
  Gil.cpp
  Io.cpp
  Native.cpp
  call/Arrays.cpp
  call/Doubts.cpp
  call/Entry.cpp
  call/Fingerprint.cpp
  call/Graphs.cpp
  call/Guards.cpp
  call/Host.cpp
  call/Plan.cpp
  call/Runner.cpp
)
target_precompile_headers(_native PRIVATE <pybind11/pybind11.h> <pybind11/stl.h>)
target_link_libraries(_native PRIVATE gnnc_compiler gnnc_format gnnc_runtime)
install(TARGETS _native LIBRARY DESTINATION . COMPONENT python)

# Loaded only with JAX. Nothing of XLA is linked, and the folder may be temporary, so is not cached.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "from importlib.util import find_spec; print(*find_spec('jaxlib').submodule_search_locations, sep=';')"
  OUTPUT_VARIABLE jaxlib_folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(GNNC_XLA_INCLUDE xla/ffi/api/ffi.h HINTS ${jaxlib_folders} PATH_SUFFIXES include NO_CACHE)
if(NOT GNNC_XLA_INCLUDE)
  message(FATAL_ERROR "gnnc needs the headers of XLA's FFI to build. Install the packages under "
                      "[build-system] in pyproject.toml.")
endif()
add_library(gnnc_xla MODULE xla/Handlers.cpp)
target_include_directories(gnnc_xla SYSTEM PRIVATE ${GNNC_XLA_INCLUDE})
target_link_libraries(gnnc_xla PRIVATE gnnc_runtime)
target_link_options(gnnc_xla PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
install(TARGETS gnnc_xla LIBRARY DESTINATION lib COMPONENT python)
