add_library(gnnc_compiler SHARED
  CAPI/Compiler.cpp
  CAPI/Interpret.cpp
  CAPI/Tools.cpp
  Conversion/AttentionMatch.cpp
  Conversion/CudnnCalls.cpp
  Conversion/Epilogue.cpp
  Conversion/GNNToCudnn.cpp
  Conversion/GNNToGPUGraph.cpp
  Conversion/LowerKernels.cpp
  Conversion/Memory.cpp
  Conversion/Ports.cpp
  Conversion/ScanBatch.cpp
  Conversion/ScanForms.cpp
  Conversion/ScanLoop.cpp
  Conversion/StorageNotes.cpp
  Conversion/Upstream/Forms.cpp
  Conversion/Upstream/FromLinalg.cpp
  Conversion/Upstream/FromUpstream.cpp
  Conversion/Upstream/HostCode.cpp
  Conversion/Upstream/Outline.cpp
  Conversion/Upstream/Programs.cpp
  Conversion/Upstream/Structured.cpp
  Conversion/Upstream/ToUpstream.cpp
  Dialect/GNN/IR/Attributes.cpp
  Dialect/GNN/IR/BlockOp.cpp
  Dialect/GNN/IR/BodyAnalysis.cpp
  Dialect/GNN/IR/CudnnOps.cpp
  Dialect/GNN/IR/Dialect.cpp
  Dialect/GNN/IR/FusedOps.cpp
  Dialect/GNN/IR/ScanOp.cpp
  Dialect/GNN/IR/SearchOps.cpp
  Dialect/GNN/IR/Shapes.cpp
  Dialect/GNN/IR/UnfusedOps.cpp
  Dialect/GNN/Transforms/Autodiff/Activity.cpp
  Dialect/GNN/Transforms/Autodiff/Backpropagation.cpp
  Dialect/GNN/Transforms/Autodiff/CheckpointBounds.cpp
  Dialect/GNN/Transforms/Autodiff/Checkpoints.cpp
  Dialect/GNN/Transforms/Autodiff/CudnnDerivatives.cpp
  Dialect/GNN/Transforms/Autodiff/Differentiate.cpp
  Dialect/GNN/Transforms/Autodiff/EarlySums.cpp
  Dialect/GNN/Transforms/Autodiff/Halves.cpp
  Dialect/GNN/Transforms/Autodiff/Influence.cpp
  Dialect/GNN/Transforms/Autodiff/ScalarDerivatives.cpp
  Dialect/GNN/Transforms/Autodiff/ScanDerivatives.cpp
  Dialect/GNN/Transforms/Autodiff/Singularities.cpp
  Dialect/GNN/Transforms/Autodiff/Tangents.cpp
  Dialect/GNN/Transforms/Autodiff/TensorDerivatives.cpp
  Dialect/GNN/Transforms/Autodiff/WaitingSums.cpp
  Dialect/GNN/Transforms/Blanks.cpp
  Dialect/GNN/Transforms/Blocks/BlockDraft.cpp
  Dialect/GNN/Transforms/Blocks/BlockPlan.cpp
  Dialect/GNN/Transforms/Blocks/FormBlocks.cpp
  Dialect/GNN/Transforms/Blocks/GroupedProducts.cpp
  Dialect/GNN/Transforms/Blocks/LargeProducts.cpp
  Dialect/GNN/Transforms/Blocks/MinimumCut.cpp
  Dialect/GNN/Transforms/Blocks/PadProducts.cpp
  Dialect/GNN/Transforms/Blocks/Saving.cpp
  Dialect/GNN/Transforms/Blocks/SplitHeads.cpp
  Dialect/GNN/Transforms/Builders.cpp
  Dialect/GNN/Transforms/Fusion/Inliner.cpp
  Dialect/GNN/Transforms/Fusion/KernelDraft.cpp
  Dialect/GNN/Transforms/Fusion/MergeKernels.cpp
  Dialect/GNN/Transforms/Fusion/OnlineSoftmax.cpp
  Dialect/GNN/Transforms/Fusion/OutlineKernels.cpp
  Dialect/GNN/Transforms/Linearity.cpp
  Dialect/GNN/Transforms/NameSizes.cpp
  Dialect/GNN/Transforms/Partition/Division.cpp
  Dialect/GNN/Transforms/Partition/Partition.cpp
  Dialect/GNN/Transforms/Partition/Totals.cpp
  Dialect/GNN/Transforms/Program.cpp
  Dialect/GNN/Transforms/Rewrite/Expand.cpp
  Dialect/GNN/Transforms/Rewrite/JoinTerms.cpp
  Dialect/GNN/Transforms/Rewrite/MoveProjections.cpp
  Dialect/GNN/Transforms/Rewrite/MoveToNodes.cpp
  Dialect/GNN/Transforms/Rewrite/OrderTerms.cpp
  Dialect/GNN/Transforms/Rewrite/PinTies.cpp
  Dialect/GNN/Transforms/Rewrite/PlanProducts.cpp
  Dialect/GNN/Transforms/Rewrite/ReorderProducts.cpp
  Dialect/GNN/Transforms/Rewrite/ShortenEarly.cpp
  Dialect/GNN/Transforms/Rewrite/SimplifyScatters.cpp
  Dialect/GNN/Transforms/Rewrite/SinkReshapes.cpp
  Dialect/GNN/Transforms/Rewrite/Slopes.cpp
  Dialect/GNN/Transforms/Rewrite/Softmax.cpp
  Dialect/GNN/Transforms/Rewrite/SplitOnEdges.cpp
  Dialect/GNN/Transforms/Rewrite/StoreShared.cpp
  Dialect/GNN/Transforms/Scan/CheckpointScans.cpp
  Dialect/GNN/Transforms/Scan/DeferSums.cpp
  Dialect/GNN/Transforms/Scan/HoistFromScans.cpp
  Dialect/GNN/Transforms/Scan/ScanProducts.cpp
  Dialect/GNN/Transforms/Scan/Scans.cpp
  Dialect/GNN/Transforms/Schedule/CpuChoice.cpp
  Dialect/GNN/Transforms/Schedule/Demand.cpp
  Dialect/GNN/Transforms/Schedule/GpuChoice.cpp
  Dialect/GNN/Transforms/Schedule/KernelSpace.cpp
  Dialect/GNN/Transforms/Schedule/Schedule.cpp
  Dialect/GNN/Transforms/Schedule/TimeModel.cpp
  Dialect/GNN/Transforms/Search/OutlinePairs.cpp
  Dialect/GNN/Transforms/Slices.cpp
  Dialect/GNN/Transforms/Stages/CutAtExchanges.cpp
  Dialect/GNN/Transforms/Stages/ExposeResults.cpp
  Dialect/GNN/Transforms/Stages/PairLookups.cpp
  Dialect/GNN/Transforms/Stages/StageIndices.cpp
  Dialect/GNN/Transforms/Storage.cpp
  Dialect/GNN/Transforms/Unroll/Grouping.cpp
  Dialect/GNN/Transforms/Unroll/Scalars.cpp
  Dialect/GNN/Transforms/Unroll/UnrollSmallAxes.cpp
  Dialect/GNN/Transforms/Unroll/UnrolledKernel.cpp
  Dialect/GNN/Transforms/Unroll/Unrolling.cpp
  Dialect/GPUGraph/IR/Dialect.cpp
  Dialect/GPUGraph/IR/Ops.cpp
  Dialect/GPUGraph/Transforms/Flatten.cpp
  Dialect/GPUGraph/Transforms/InferDependencies.cpp
  Dialect/GPUGraph/Transforms/PlanArena.cpp
  Dialect/GPUGraph/Transforms/Ranges.cpp
  Dialect/GPUGraph/Transforms/ShareKernels.cpp
  Dialect/GPUGraph/Transforms/StepOrder.cpp
  Kernels/Block/BlockKernel.cpp
  Kernels/Block/Fragments.cpp
  Kernels/Block/LoadQueue.cpp
  Kernels/Block/RowAccess.cpp
  Kernels/Block/Segments.cpp
  Kernels/Block/SharedTiles.cpp
  Kernels/Block/SharedWeight.cpp
  Kernels/Block/Shares.cpp
  Kernels/Block/Sweeps.cpp
  Kernels/Block/TileRows.cpp
  Kernels/Block/TileValues.cpp
  Kernels/Block/Totals.cpp
  Kernels/Block/Warpgroups.cpp
  Kernels/Builder/Buffer.cpp
  Kernels/Builder/Extern.cpp
  Kernels/Builder/Index.cpp
  Kernels/Builder/KernelBuilder.cpp
  Kernels/Builder/Math.cpp
  Kernels/Builder/ProgramBuilder.cpp
  Kernels/Builder/Remainders.cpp
  Kernels/Builder/TensorCores.cpp
  Kernels/Builder/Warp.cpp
  Kernels/Builder/Word.cpp
  Kernels/Builder/WrittenMath.cpp
  Kernels/Persistent.cpp
  Kernels/PlaceTiles.cpp
  Kernels/Products/BlankTerms.cpp
  Kernels/Products/GpuMatmul.cpp
  Kernels/Products/HostMatmul.cpp
  Kernels/Rows/Accumulator.cpp
  Kernels/Rows/Aggregate.cpp
  Kernels/Rows/BodyEmitter.cpp
  Kernels/Rows/EdgeScalars.cpp
  Kernels/Rows/SegmentFold.cpp
  Kernels/Rows/ThreadMapping.cpp
  Kernels/Rows/WarpProduct.cpp
  Kernels/Rows/WinnerSum.cpp
  Kernels/Search/BlockList.cpp
  Kernels/Search/BytePatterns.cpp
  Kernels/Search/GpuSearch.cpp
  Kernels/Search/HostSearch.cpp
  Kernels/Search/LineSchedule.cpp
  Kernels/Search/PairEmitter.cpp
  Kernels/Search/SearchKernel.cpp
  Kernels/Search/WarpList.cpp
  Pipelines/Pipelines.cpp
  Pipelines/Source.cpp
  Pipelines/Summary.cpp
  Reference/Interpreter.cpp
  Reference/Scalars.cpp
  Reference/Search.cpp
  Target/Artifact.cpp
  Target/Checks.cpp
  Target/Codegen.cpp
  Target/CudaSource.cpp
  Target/Emulation.cpp
  Target/FunctionWriter.cpp
  Target/ImageLinker.cpp
  Target/Target.cpp
  Target/Variant.cpp)
add_dependencies(gnnc_compiler gnnc_tablegen)
target_include_directories(gnnc_compiler PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(gnnc_compiler SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/include)
# MLIR is built without exceptions, so none may cross its frames.
target_compile_options(gnnc_compiler PRIVATE -fno-exceptions)
target_precompile_headers(gnnc_compiler PRIVATE Precompiled.h)
target_link_libraries(gnnc_compiler PUBLIC gnnc_headers PRIVATE gnnc_format gnnc::mlir)
target_link_options(gnnc_compiler PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--as-needed)
set_target_properties(gnnc_compiler PROPERTIES EXPORT_NAME compiler)
install(TARGETS gnnc_compiler EXPORT gnncTargets LIBRARY DESTINATION lib)

# A unity build joins only files of one folder, since those share their headers and their archive.
set_target_properties(gnnc_compiler PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources gnnc_compiler SOURCES)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_source_files_properties(Target/Target.cpp PROPERTIES UNITY_GROUP Dialect_GNN_IR)

# Static archives for other MLIR projects. They share the objects above, so nothing compiles twice.
function(gnnc_archive name objects)
  add_library(gnnc_${name} STATIC "${objects}")
  set_target_properties(gnnc_${name} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  target_compile_features(gnnc_${name} INTERFACE cxx_std_20)
  target_link_libraries(gnnc_${name} INTERFACE ${ARGN} gnnc_headers gnnc::mlir)
  install(TARGETS gnnc_${name} EXPORT gnncDialectTargets ARCHIVE DESTINATION lib COMPONENT dialects)
endfunction()

set(all $<TARGET_OBJECTS:gnnc_compiler>)
set(object [[\.dir/(\./)?(Unity/unity_)?]])
set(of_gnn "${object}(Dialect.GNN|Target/Target[.])")
set(of_gpugraph "${object}Dialect.GPUGraph")
set(of_library "${object}(CAPI|cmake_pch)")
gnnc_archive(gnn $<FILTER:${all},INCLUDE,${of_gnn}>)
gnnc_archive(gpugraph $<FILTER:${all},INCLUDE,${of_gpugraph}> gnnc_gnn)
gnnc_archive(pipelines $<FILTER:${all},EXCLUDE,${of_gnn}|${of_gpugraph}|${of_library}> gnnc_gpugraph)

# For mlir-opt, which has MLIR in shared libraries. A second, static copy would be another MLIR.
find_library(GNNC_SHARED_MLIR MLIR PATHS ${LLVM_LIBRARY_DIR} NO_DEFAULT_PATH)
find_library(GNNC_SHARED_LLVM LLVM PATHS ${LLVM_LIBRARY_DIR} NO_DEFAULT_PATH)
if(GNNC_SHARED_MLIR AND GNNC_SHARED_LLVM)
  add_library(gnnc_plugin MODULE Plugin.cpp $<FILTER:${all},EXCLUDE,${of_library}>)
  target_include_directories(gnnc_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(gnnc_plugin SYSTEM PRIVATE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
  target_link_libraries(gnnc_plugin PRIVATE ${GNNC_SHARED_MLIR} ${GNNC_SHARED_LLVM})
  target_link_options(gnnc_plugin PRIVATE LINKER:--no-undefined)
  set_target_properties(gnnc_plugin PROPERTIES EXPORT_NAME plugin)
  install(TARGETS gnnc_plugin EXPORT gnncDialectTargets LIBRARY DESTINATION lib COMPONENT dialects)
endif()
