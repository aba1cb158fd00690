# python examples/deploy/export.py model.pt2
# cmake -S examples/deploy -B build/deploy "-DCMAKE_PREFIX_PATH=<gnnc's folder>;<torch's folder>"
# cmake --build build/deploy && build/deploy/deploy model.pt2 < examples/deploy/graph.txt

cmake_minimum_required(VERSION 3.25)
project(deploy LANGUAGES CXX)

find_package(gnnc 0.1 REQUIRED COMPONENTS torch)

# find_package(Torch) serves too, but for a libtorch with CUDA it demands the whole CUDA toolkit.
find_path(TORCH_INCLUDE torch/csrc/stable/library.h REQUIRED)
foreach(name torch torch_cpu c10)
  find_library(LIB_${name} ${name} REQUIRED)
  list(APPEND torch_libraries ${LIB_${name}})
endforeach()

add_executable(deploy deploy.cpp)
target_compile_features(deploy PRIVATE cxx_std_20)
target_include_directories(deploy SYSTEM PRIVATE ${TORCH_INCLUDE})
# libtorch.so brings in the support for CUDA, though no symbol of it is named.
target_link_options(deploy PRIVATE LINKER:--no-as-needed,--allow-shlib-undefined)
target_link_libraries(deploy PRIVATE gnnc::torch ${torch_libraries})
