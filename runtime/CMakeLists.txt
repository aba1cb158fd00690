add_library(gnnc_headers INTERFACE)
target_include_directories(gnnc_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

# The artifact's format, which the compiler writes and the runtime reads.
set(schema ${CMAKE_CURRENT_BINARY_DIR}/generated/format/Artifact_generated.h)
add_custom_command(
  OUTPUT ${schema}
  COMMAND ${GNNC_FLATC} --cpp --scoped-enums --gen-object-api --reflect-types -o generated/format
          ${CMAKE_CURRENT_SOURCE_DIR}/format/Artifact.fbs
  DEPENDS format/Artifact.fbs)
add_custom_target(gnnc_schema DEPENDS ${schema})
add_library(gnnc_format INTERFACE)
add_dependencies(gnnc_format gnnc_schema)
target_include_directories(gnnc_format INTERFACE .)
target_include_directories(gnnc_format SYSTEM INTERFACE
  ${CMAKE_CURRENT_BINARY_DIR}/generated ${GNNC_FLATBUFFERS_INCLUDE} ${GNNC_XXHASH_INCLUDE})

# These keep no state, so libgnnc_runtime and libgnnc_io each take a copy of what they call.
add_library(gnnc_stateless STATIC base/Tensor.cpp io/Storage.cpp)
target_include_directories(gnnc_stateless SYSTEM PUBLIC ${GNNC_CUDA_ROOT}/include)
target_link_libraries(gnnc_stateless PUBLIC gnnc_headers gnnc_format Threads::Threads ${CMAKE_DL_LIBS})

add_library(gnnc_runtime_objects OBJECT
  api/Dag.cpp
  api/Io.cpp
  api/Run.cpp
  api/Runtime.cpp
  base/Cache.cpp
  base/Library.cpp
  base/Profiling.cpp
  cpu/Emulator.cpp
  cpu/HostImage.cpp
  cpu/OpenMP.cpp
  cpu/Threads.cpp
  cuda/Blas.cpp
  cuda/Capture.cpp
  cuda/Cudnn.cpp
  cuda/CudnnLibrary.cpp
  cuda/Graph.cpp
  cuda/GraphCache.cpp
  cuda/Kernels.cpp
  cuda/Limits.cpp
  cuda/Linker.cpp
  cuda/Routines.cpp
  cuda/Stream.cpp
  dag/Dag.cpp
  dag/Dot.cpp
  dag/Executable.cpp
  dag/Params.cpp
  dag/Queue.cpp
  driver/Context.cpp
  driver/Driver.cpp
  driver/Release.cpp
  exec/Array.cpp
  exec/Callee.cpp
  exec/Code.cpp
  exec/Constants.cpp
  exec/Derivations.cpp
  exec/Entry.cpp
  exec/Function.cpp
  exec/Graph.cpp
  exec/Host.cpp
  exec/Invocation.cpp
  exec/Module.cpp
  exec/PointGraph.cpp
  exec/Rules.cpp
  exec/Sampler.cpp
  exec/Steps.cpp
  exec/Topology.cpp
  exec/Validate.cpp
  graph/Checks.cpp
  graph/Derive.cpp
  graph/Teams.cpp
  graph/points/OnCpu.cpp
  graph/sampling/Dispatch.cpp
  task/Event.cpp
  task/LaunchMode.cpp
  task/Run.cpp
  task/Sink.cpp
  task/Task.cpp)
target_include_directories(gnnc_runtime_objects SYSTEM PRIVATE ${GNNC_EIGEN_INCLUDE})
target_compile_definitions(gnnc_runtime_objects PRIVATE EIGEN_MPL2_ONLY)
target_link_libraries(gnnc_runtime_objects PUBLIC gnnc_stateless)

# A search needs the distance to a box rounded as that to a point is, so no product may be fused.
set_source_files_properties(graph/points/OnCpu.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=off SKIP_PRECOMPILE_HEADERS ON)

add_library(gnnc_io_objects OBJECT
  io/Codecs.cpp
  io/Interface.cpp
  io/Load.cpp
  io/Place.cpp
  io/Plan.cpp
  io/Replace.cpp
  io/Source.cpp
  io/Unpack.cpp
  io/Zip.cpp
  io/arrays/Dense.cpp
  io/arrays/Npy.cpp
  io/arrays/Npz.cpp
  io/arrays/Open.cpp
  io/arrays/Table.cpp
  io/arrays/Vectors.cpp
  io/arrays/ZarrMetadata.cpp
  io/arrays/ZarrReader.cpp
  io/arrays/ZarrWriter.cpp
  io/gpu/CuFile.cpp
  io/gpu/CudaDevice.cpp
  io/gpu/Nvcomp.cpp
  io/gpu/RingLane.cpp
  io/gpu/TileKernels.cpp
  io/graphs/Collections.cpp
  io/graphs/Columns.cpp
  io/graphs/Dialect.cpp
  io/graphs/EdgeArrays.cpp
  io/graphs/EdgeList.cpp
  io/graphs/EdgeText.cpp
  io/graphs/GraphFile.cpp
  io/graphs/MatrixMarket.cpp
  io/graphs/NetworkX.cpp
  io/text/Numbers.cpp
  io/text/Passages.cpp
  io/text/Records.cpp
  io/text/Sample.cpp
  io/text/Text.cpp)
target_include_directories(gnnc_io_objects SYSTEM PRIVATE ${GNNC_EIGEN_INCLUDE} ${GNNC_JSON_INCLUDE})
target_compile_definitions(gnnc_io_objects PRIVATE EIGEN_MPL2_ONLY)
target_link_libraries(gnnc_io_objects PUBLIC gnnc_stateless gnnc_codecs)

if(NOT CMAKE_UNITY_BUILD)
  set(common <algorithm> <functional> <map> <memory> <mutex> <ranges> <span> <sstream> <variant> <vector>)
  target_precompile_headers(gnnc_runtime_objects PRIVATE ${common} <flatbuffers/flatbuffers.h>)
  target_precompile_headers(gnnc_io_objects PRIVATE ${common})
endif()
if(NOT GNNC_SANITIZE)
  # These read headers, not elements, and the runtime has to stay small.
  set_source_files_properties(
    base/Cache.cpp base/Library.cpp exec/Validate.cpp cuda/Linker.cpp io/Replace.cpp
    dag/Dot.cpp api/Io.cpp io/arrays/Npz.cpp io/arrays/Open.cpp io/arrays/ZarrMetadata.cpp
    io/arrays/ZarrWriter.cpp io/graphs/Dialect.cpp io/graphs/GraphFile.cpp
    PROPERTIES COMPILE_OPTIONS -Os SKIP_PRECOMPILE_HEADERS ON)
endif()

add_library(gnnc_runtime SHARED api/OpenIo.cpp)
target_link_libraries(gnnc_runtime PUBLIC gnnc_headers PRIVATE gnnc_runtime_objects)
target_link_options(gnnc_runtime PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/runtime-exports.map LINKER:-Bsymbolic-functions)

# No program links this: the runtime opens it. See io/Interface.h.
add_library(gnnc_io MODULE io/StandardStreams.cpp)
target_link_libraries(gnnc_io PRIVATE gnnc_io_objects gnnc_runtime)
target_link_options(gnnc_io PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
  LINKER:--wrap=stdin,--wrap=stdout,--wrap=stderr)
if(NOT GNNC_SANITIZE)
  # A missing GNNC_SHARED then fails the build, and not a load.
  target_link_options(gnnc_io PRIVATE LINKER:--no-undefined)
endif()

# nvcc is called directly, since CMake's CUDA language does not accept the layout of NVIDIA's wheels.
# Machine code serves Ampere to Hopper; the driver compiles the PTX for anything newer.
set(nvcc ${GNNC_NVCC} -gencode=arch=compute_80,code=sm_80 "-gencode=arch=compute_90,code=[sm_90,compute_90]")
function(gnnc_cuda_object source)
  cmake_path(GET source STEM name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${nvcc} -std=c++20 -O2 --extended-lambda -Xcompiler=-fPIC,-fvisibility=hidden -DCCCL_DISABLE_NVTX
            -I${CMAKE_CURRENT_SOURCE_DIR} -I${CMAKE_CURRENT_SOURCE_DIR}/include ${ARGN}
            -MMD -MF ${object}.d -c -o ${object} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source}
    DEPFILE ${object}.d
    VERBATIM)
  set(cuda_objects ${cuda_objects} ${object} PARENT_SCOPE)
endfunction()
gnnc_cuda_object(graph/GpuExecutor.cu)
gnnc_cuda_object(graph/TeamKernels.cu --expt-relaxed-constexpr)
gnnc_cuda_object(graph/points/OnGpu.cu --fmad=false)
set(graph_cuda ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgnnc_graph_cuda.so)
add_custom_command(
  OUTPUT ${graph_cuda}
  COMMAND ${nvcc} --shared -o ${graph_cuda} -Xlinker=--exclude-libs,ALL,--strip-all -L${GNNC_CUDA_ROOT}/lib
          ${cuda_objects}
  DEPENDS ${cuda_objects}
  VERBATIM)
add_custom_target(gnnc_graph_cuda ALL DEPENDS ${graph_cuda})

set_target_properties(gnnc_headers PROPERTIES EXPORT_NAME headers)
set_target_properties(gnnc_runtime PROPERTIES EXPORT_NAME runtime)
install(TARGETS gnnc_headers gnnc_runtime EXPORT gnncTargets LIBRARY DESTINATION lib)
install(TARGETS gnnc_io LIBRARY DESTINATION lib)
install(PROGRAMS ${graph_cuda} DESTINATION lib)
install(DIRECTORY include/gnnc DESTINATION include)
