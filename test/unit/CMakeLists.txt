find_package(GTest REQUIRED)

function(gnnc_test name)
  add_executable(${name} ${ARGN})
  target_compile_definitions(${name} PRIVATE GNNC_FORMATS="${PROJECT_SOURCE_DIR}/test/formats")
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
endfunction()

# These need no MLIR, so they are built under the sanitizers.
gnnc_test(gnnc-runtime-tests EXCLUDE_FROM_ALL
  AbiTest.cpp
  ArtifactTest.cpp
  CacheTest.cpp
  ChecksTest.cpp
  CudnnAbiTest.cpp
  CudnnTest.cpp
  DagMisuseTest.cpp
  DagNodesTest.cpp
  DagRandomTest.cpp
  DagRulesTest.cpp
  DagSupport.cpp
  DagThreadsTest.cpp
  DeriveTest.cpp
  EmulatorTest.cpp
  LoadTest.cpp
  ReadersTest.cpp
  RunTest.cpp)
target_link_libraries(gnnc-runtime-tests PRIVATE gnnc_runtime_objects gnnc_io_objects)

# Tests check the runtime's declarations against these, where they are found.
foreach(header cublasLt.h cudnn_gnn_ops.h cufile.h nvcomp.h)
  find_path(GNNC_INCLUDE_${header} ${header}
    HINTS ${GNNC_CUDA_ROOT}/include ${GNNC_CUDA_ROOT}/../cudnn/include ${GNNC_CUDA_ROOT}/../libnvcomp/include
    PATHS /usr/local/cuda/include)
  if(GNNC_INCLUDE_${header})
    target_include_directories(gnnc-runtime-tests SYSTEM PRIVATE ${GNNC_INCLUDE_${header}})
  endif()
endforeach()

# The simt target calls this in place of cuDNN, and finds it beside the runtime.
add_library(gnnc_cudnn_stand_in MODULE CudnnStandIn.cpp)
target_include_directories(gnnc_cudnn_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
add_dependencies(gnnc-runtime-tests gnnc_cudnn_stand_in)
target_compile_definitions(gnnc-runtime-tests PRIVATE GNNC_STAND_IN_FOLDER="$<TARGET_FILE_DIR:gnnc_cudnn_stand_in>")

if(GNNC_BUILD_COMPILER)
  gnnc_test(gnnc-compiler-tests CompilerTest.cpp TileKernelsTest.cpp)
  target_link_libraries(gnnc-compiler-tests PRIVATE gnnc_compiler gnnc_runtime_objects gnnc_io_objects)
  target_compile_definitions(gnnc-compiler-tests PRIVATE GNNC_LIBRARY_FOLDER="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  add_dependencies(gnnc-compiler-tests gnnc_tile_kernels)
endif()
