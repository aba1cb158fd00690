# A project that uses an installed gnnc's C APIs.

cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

find_package(gnnc 0.1 REQUIRED COMPONENTS compiler)

add_executable(compile compile.c)
target_link_libraries(compile PRIVATE gnnc::compiler gnnc::runtime)
