# Defines gnnc_mlir: MLIR and LLVM as static archives. MLIR's own CMake targets would pull in the
# 150 MB libLLVM.so, which cannot go into a wheel.

find_package(MLIR 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
gnnc_require(MLIR_FOUND "MLIR 22")
find_program(GNNC_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR})
gnnc_require(GNNC_TBLGEN "mlir-tblgen")
find_library(GNNC_ZSTD libzstd.a zstd)
gnnc_require(GNNC_ZSTD "zstd")
find_package(ZLIB QUIET)
gnnc_require(ZLIB_FOUND "zlib")

# The linker takes only the members that are referenced, so listing every archive costs nothing.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "Test|CAPI|TableGen|Tblgen|MlirOptMain")

add_library(gnnc_mlir INTERFACE)
target_include_directories(gnnc_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(gnnc_mlir INTERFACE
  "$<LINK_GROUP:RESCAN,${archives}>" ${GNNC_ZSTD} ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})

# gnnc_tablegen(<file.td> <output> <flags...>) generates <output> beside the file's build folder.
function(gnnc_tablegen source output)
  cmake_path(GET source PARENT_PATH folder)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${output})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND ${GNNC_TBLGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed -o ${generated} -d ${generated}.d
    DEPENDS ${source}
    DEPFILE ${generated}.d)
  set_property(DIRECTORY APPEND PROPERTY GNNC_GENERATED ${generated})
endfunction()
