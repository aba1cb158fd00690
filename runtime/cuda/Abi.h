// The little that the runtime uses of nvJitLink, NVRTC and cuBLASLt, so that a build needs none of
// their headers (which come only with hundreds of megabytes of libraries). test/unit/AbiTest.cpp
// checks all of it against the real headers wherever those are installed.

#ifndef GNNC_RUNTIME_CUDA_ABI_H
#define GNNC_RUNTIME_CUDA_ABI_H

#include <array>
#include <cstddef>
#include <cstdint>

namespace gnnc::runtime::cuda::abi {

using Handle = void *;

constexpr int kInputPtx = 2, kInputLtoIr = 3;

struct JitLink {
  int (*Version)(unsigned *major, unsigned *minor);
  int (*Create)(Handle *linker, uint32_t count, const char **options);
  int (*Destroy)(Handle *linker);
  int (*AddData)(Handle linker, int kind, const void *data, size_t size, const char *name);
  int (*Complete)(Handle linker);
  int (*GetLinkedCubinSize)(Handle linker, size_t *size);
  int (*GetLinkedCubin)(Handle linker, void *cubin);
  int (*GetErrorLogSize)(Handle linker, size_t *size);
  int (*GetErrorLog)(Handle linker, char *log);
};

struct Rtc {
  int (*Version)(int *major, int *minor);
  int (*CreateProgram)(Handle *program, const char *source, const char *name, int headerCount,
                       const char *const *headers, const char *const *headerNames);
  int (*DestroyProgram)(Handle *program);
  int (*CompileProgram)(Handle program, int count, const char *const *options);
  int (*GetProgramLogSize)(Handle program, size_t *size);
  int (*GetProgramLog)(Handle program, char *log);
  int (*GetLTOIRSize)(Handle program, size_t *size);
  int (*GetLTOIR)(Handle program, char *ir);
};

constexpr int kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14;
constexpr int kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77;
constexpr int kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8;
constexpr uint32_t kNoEpilogue = 1, kBias = 4;
constexpr int kMaxWorkspace = 1, kReductionSchemes = 3;
constexpr int kAlignmentA = 5, kAlignmentB = 6, kAlignmentC = 7, kAlignmentD = 8;
constexpr uint32_t kReduceInComputeType = 2;
constexpr int kInvalidValue = 7, kNotSupported = 15;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspaceBytes;
  int state;
  float waves;
  std::array<int, 4> reserved;
};

struct BlasLt {
  int (*Create)(Handle *library);
  const char *(*GetStatusString)(int status);
  int (*MatmulDescCreate)(Handle *product, int compute, int scale);
  int (*MatmulDescDestroy)(Handle product);
  int (*MatmulDescSetAttribute)(Handle product, int attribute, const void *value, size_t size);
  int (*MatrixLayoutCreate)(Handle *layout, int type, uint64_t rows, uint64_t columns,
                            int64_t leading);
  int (*MatrixLayoutDestroy)(Handle layout);
  int (*MatmulPreferenceCreate)(Handle *preference);
  int (*MatmulPreferenceDestroy)(Handle preference);
  int (*MatmulPreferenceSetAttribute)(Handle preference, int attribute, const void *value,
                                      size_t size);
  int (*MatmulAlgoGetHeuristic)(Handle library, Handle product, Handle a, Handle b, Handle c,
                                Handle d, Handle preference, int wanted, Heuristic *found,
                                int *count);
  int (*Matmul)(Handle library, Handle product, const void *alpha, const void *a, Handle aLayout,
                const void *b, Handle bLayout, const void *beta, const void *c, Handle cLayout,
                void *d, Handle dLayout, const void *algorithm, void *workspace,
                size_t workspaceBytes, Handle stream);
};

} // namespace gnnc::runtime::cuda::abi

#endif
