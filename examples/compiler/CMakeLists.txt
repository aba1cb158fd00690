# cmake -S examples/compiler -B build/compiler -DCMAKE_PREFIX_PATH=<where gnnc is installed>
# cmake --build build/compiler && build/compiler/compiler examples/compiler/model.mlir model.gnnc

cmake_minimum_required(VERSION 3.25)
project(compiler LANGUAGES C CXX)

find_package(gnnc 0.1 REQUIRED COMPONENTS dialects)

add_executable(compiler compiler.cpp)
target_link_libraries(compiler PRIVATE gnnc::pipelines)
