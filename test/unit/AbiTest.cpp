// Checks cuda/Abi.h and io/gpu/Abi.h against NVIDIA's own headers.

#include "cuda/Abi.h"
#include "io/gpu/Abi.h"

#include <gtest/gtest.h>

#include <bit>

/// Pointers are passed alike whatever they point to, enums as ints, and structs of ints by size.
template <typename T>
struct Passing : std::conditional<std::is_enum_v<T>, int, T> {};
template <typename T>
struct Passing<T *> : std::type_identity<void *> {};
template <typename T>
  requires std::is_class_v<T>
struct Passing<T> : std::type_identity<std::array<int, sizeof(T) / sizeof(int)>> {};
template <typename T>
using Passed = Passing<T>::type;

template <typename Result, typename... Parameters>
auto passed(Result (*)(Parameters...)) -> Passed<Result> (*)(Passed<Parameters>...);

#define PASSED_ALIKE(ours, theirs)                                                                 \
  static_assert(std::is_same_v<decltype(passed(ours)), decltype(passed(&theirs))>)

#if __has_include(<cublasLt.h>) && __has_include(<nvJitLink.h>) && __has_include(<nvrtc.h>)
#include <cublasLt.h>
#include <nvJitLink.h>
#include <nvrtc.h>

namespace ours = gnnc::runtime::cuda::abi;

#define SAME(table, prefix, name) PASSED_ALIKE(ours::table::name, prefix##name)

TEST(Abi, MatchesTheHeaders) {
  SAME(JitLink, nvJitLink, Version);
  SAME(JitLink, nvJitLink, Create);
  SAME(JitLink, nvJitLink, Destroy);
  SAME(JitLink, nvJitLink, AddData);
  SAME(JitLink, nvJitLink, Complete);
  SAME(JitLink, nvJitLink, GetLinkedCubinSize);
  SAME(JitLink, nvJitLink, GetLinkedCubin);
  SAME(JitLink, nvJitLink, GetErrorLogSize);
  SAME(JitLink, nvJitLink, GetErrorLog);
  SAME(Rtc, nvrtc, Version);
  SAME(Rtc, nvrtc, CreateProgram);
  SAME(Rtc, nvrtc, DestroyProgram);
  SAME(Rtc, nvrtc, CompileProgram);
  SAME(Rtc, nvrtc, GetProgramLogSize);
  SAME(Rtc, nvrtc, GetProgramLog);
  SAME(Rtc, nvrtc, GetLTOIRSize);
  SAME(Rtc, nvrtc, GetLTOIR);
  SAME(BlasLt, cublasLt, Create);
  SAME(BlasLt, cublasLt, GetStatusString);
  SAME(BlasLt, cublasLt, MatmulDescCreate);
  SAME(BlasLt, cublasLt, MatmulDescDestroy);
  SAME(BlasLt, cublasLt, MatmulDescSetAttribute);
  SAME(BlasLt, cublasLt, MatrixLayoutCreate);
  SAME(BlasLt, cublasLt, MatrixLayoutDestroy);
  SAME(BlasLt, cublasLt, MatmulPreferenceCreate);
  SAME(BlasLt, cublasLt, MatmulPreferenceDestroy);
  SAME(BlasLt, cublasLt, MatmulPreferenceSetAttribute);
  SAME(BlasLt, cublasLt, MatmulAlgoGetHeuristic);
  SAME(BlasLt, cublasLt, Matmul);

  EXPECT_EQ(sizeof(ours::Heuristic), sizeof(cublasLtMatmulHeuristicResult_t));
  EXPECT_EQ(offsetof(ours::Heuristic, workspaceBytes),
            offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
  for (auto [mine, theirs] : std::initializer_list<std::pair<int, int>>{
           {ours::kInputPtx, NVJITLINK_INPUT_PTX},
           {ours::kInputLtoIr, NVJITLINK_INPUT_LTOIR},
           {ours::kFloat16, CUDA_R_16F},
           {ours::kBFloat16, CUDA_R_16BF},
           {ours::kFloat32, CUDA_R_32F},
           {ours::kFloat64, CUDA_R_64F},
           {ours::kCompute32, CUBLAS_COMPUTE_32F},
           {ours::kCompute64, CUBLAS_COMPUTE_64F},
           {ours::kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32},
           {ours::kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA},
           {ours::kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB},
           {ours::kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE},
           {ours::kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER},
           {ours::kNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT},
           {ours::kBias, CUBLASLT_EPILOGUE_BIAS},
           {ours::kMaxWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES},
           {ours::kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK},
           {ours::kAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES},
           {ours::kAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES},
           {ours::kAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES},
           {ours::kAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES},
           {ours::kInvalidValue, CUBLAS_STATUS_INVALID_VALUE},
           {ours::kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED},
           {ours::kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}})
    EXPECT_EQ(mine, theirs);
}
#else
TEST(Abi, MatchesTheHeaders) { GTEST_SKIP() << "cublasLt.h and nvJitLink.h are not installed"; }
#endif

#if __has_include(<nvcomp/gzip.h>) && __has_include(<cufile.h>)
#include <cufile.h>
#include <nvcomp/gzip.h>
#include <nvcomp/zstd.h>

TEST(Abi, L13NvcompMatchesItsHeaders) {
  using namespace gnnc::runtime::io::nvcomp;
  PASSED_ALIKE(Functions::alignments, nvcompBatchedGzipDecompressGetRequiredAlignments);
  PASSED_ALIKE(Functions::alignments, nvcompBatchedZstdDecompressGetRequiredAlignments);
  PASSED_ALIKE(Functions::launch, nvcompBatchedGzipDecompressAsync);
  PASSED_ALIKE(Functions::launch, nvcompBatchedZstdDecompressAsync);
#if NVCOMP_VER_MAJOR == 5
  PASSED_ALIKE(Functions::scratchOf5, nvcompBatchedGzipDecompressGetTempSizeAsync);
  PASSED_ALIKE(Functions::scratchOf5, nvcompBatchedZstdDecompressGetTempSizeAsync);
#else
  PASSED_ALIKE(Functions::scratchOf6, nvcompBatchedGzipDecompressGetTempSize);
  PASSED_ALIKE(Functions::scratchOf6, nvcompBatchedZstdDecompressGetTempSize);
#endif
  EXPECT_EQ(std::bit_cast<Options>(nvcompBatchedGzipDecompressDefaultOpts).words, Options().words);
  EXPECT_EQ(std::bit_cast<Options>(nvcompBatchedZstdDecompressDefaultOpts).words, Options().words);
  EXPECT_EQ(sizeof(Alignments), sizeof(nvcompAlignmentRequirements_t));
  EXPECT_EQ(offsetof(Alignments, output), offsetof(nvcompAlignmentRequirements_t, output));
  EXPECT_EQ(std::pair(sizeof(nvcompStatus_t), int{nvcompSuccess}), std::pair(sizeof(int32_t), 0));
}

TEST(Abi, L13CuFileMatchesItsHeader) {
  using namespace gnnc::runtime::io::cufile;
  PASSED_ALIKE(Functions::start, cuFileDriverOpen);
  PASSED_ALIKE(Functions::describe, cuFileDriverGetProperties);
  PASSED_ALIKE(Functions::attach, cuFileHandleRegister);
  PASSED_ALIKE(Functions::detach, cuFileHandleDeregister);
  PASSED_ALIKE(Functions::read, cuFileRead);
  EXPECT_GE(sizeof(Properties), sizeof(CUfileDrvProps_t));
  for (auto [mine, theirs] : std::initializer_list<std::pair<size_t, size_t>>{
           {sizeof(Description), sizeof(CUfileDescr_t)},
           {offsetof(Description, descriptor), offsetof(CUfileDescr_t, handle)},
           {offsetof(Properties, supported), offsetof(CUfileDrvProps_t, nvfs.dstatusflags)},
           {Description().type, CU_FILE_HANDLE_TYPE_OPAQUE_FD},
           {kLustre, CU_FILE_LUSTRE_SUPPORTED},
           {kWeka, CU_FILE_WEKAFS_SUPPORTED},
           {kNfs, CU_FILE_NFS_SUPPORTED},
           {kGpfs, CU_FILE_GPFS_SUPPORTED},
           {kNvme, CU_FILE_NVME_SUPPORTED},
           {kNvmeOverFabrics, CU_FILE_NVMEOF_SUPPORTED},
           {kBeeGfs, CU_FILE_BEEGFS_SUPPORTED}})
    EXPECT_EQ(mine, theirs);
}
#else
TEST(Abi, L13NvcompAndCuFileMatchTheirHeaders) {
  GTEST_SKIP() << "their headers are not installed";
}
#endif
