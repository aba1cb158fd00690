# Everything but MLIR. All of it is needed only to build: the libraries link none of it dynamically.

function(gnnc_require variable what)
  if(NOT ${variable})
    file(STRINGS ${PROJECT_SOURCE_DIR}/cmake/debian-packages.txt packages REGEX "^[a-z]")
    list(JOIN packages " " packages)
    message(FATAL_ERROR "gnnc needs ${what}, which was not found. On Debian or Ubuntu:\n"
                        "  apt-get install ${packages}\n"
                        "Elsewhere, install the same and list its prefix in CMAKE_PREFIX_PATH.")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_program(GNNC_FLATC flatc)
gnnc_require(GNNC_FLATC "the FlatBuffers compiler")
find_path(GNNC_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h)
gnnc_require(GNNC_FLATBUFFERS_INCLUDE "the FlatBuffers headers")
find_path(GNNC_XXHASH_INCLUDE xxhash.h)
gnnc_require(GNNC_XXHASH_INCLUDE "the xxHash header")
find_path(GNNC_EIGEN_INCLUDE unsupported/Eigen/CXX11/ThreadPool PATH_SUFFIXES eigen3)
gnnc_require(GNNC_EIGEN_INCLUDE "the Eigen headers")
find_path(GNNC_JSON_INCLUDE nlohmann/json.hpp)
gnnc_require(GNNC_JSON_INCLUDE "the headers of JSON for Modern C++")

# Each is a header and a library. A library comes before those that it calls.
add_library(gnnc_codecs INTERFACE)
foreach(codec archive.h:archive blosc.h:blosc csv.h:csv bzlib.h:bz2 lzma.h:lzma lz4.h:lz4 snappy-c.h:snappy
              libdeflate.h:deflate zstd.h:zstd zlib.h:z)
  string(REPLACE ":" ";" codec ${codec})
  list(POP_FRONT codec header library)
  find_path(GNNC_${library}_INCLUDE ${header})
  gnnc_require(GNNC_${library}_INCLUDE ${header})
  find_library(GNNC_${library}_LIBRARY NAMES lib${library}.a ${library})
  gnnc_require(GNNC_${library}_LIBRARY lib${library})
  target_include_directories(gnnc_codecs SYSTEM INTERFACE ${GNNC_${library}_INCLUDE})
  target_link_libraries(gnnc_codecs INTERFACE ${GNNC_${library}_LIBRARY})
endforeach()

# nvcc and the driver's headers come from NVIDIA's wheels, which pip installs as build
# requirements, or else from a CUDA toolkit. pip's build folders are temporary, so nothing is cached.
find_package(Python 3.11 COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(Python_Interpreter_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*(p + '/cu13/bin' for p in nvidia.__path__), sep=';')"
    OUTPUT_VARIABLE wheel_folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_program(GNNC_NVCC nvcc HINTS ${wheel_folders} PATHS /usr/local/cuda/bin NO_CACHE)
if(NOT GNNC_NVCC)
  message(FATAL_ERROR "gnnc needs nvcc 13 to build (no GPU is needed). Install a CUDA toolkit, or "
                      "the packages under [build-system] in pyproject.toml.")
endif()
file(REAL_PATH ${GNNC_NVCC} nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
cmake_path(GET nvcc_folder PARENT_PATH GNNC_CUDA_ROOT)
