#include "cpu/HostImage.h"

#include "base/Error.h"
#include "cpu/Emulator.h"
#include "format/CpuLevel.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

// The compiler's support library converts float16 where the CPU cannot. Only the addresses are
// used.
extern "C" void extendHalf() __asm__("__extendhfsf2");
extern "C" void truncateToHalf() __asm__("__truncsfhf2");

namespace gnnc::runtime {

/// All that generated code may call.
static void *findImport(const std::string &name) {
  static const std::map<std::string, void *> imports = {
      {"memcpy", reinterpret_cast<void *>(&std::memcpy)},
      {"memset", reinterpret_cast<void *>(&std::memset)},
      {"__extendhfsf2", reinterpret_cast<void *>(&extendHalf)},
      {"__truncsfhf2", reinterpret_cast<void *>(&truncateToHalf)},
      {"gnnc_simt_thread", reinterpret_cast<void *>(&simt::threadId)},
      {"gnnc_simt_block", reinterpret_cast<void *>(&simt::blockId)},
      {"gnnc_simt_shuffle", reinterpret_cast<void *>(&simt::shuffle)},
      {"gnnc_simt_ballot", reinterpret_cast<void *>(&simt::ballot)},
      {"gnnc_simt_shared", reinterpret_cast<void *>(&simt::shared)},
      {"gnnc_simt_barrier", reinterpret_cast<void *>(&simt::barrier)},
      {"gnnc_simt_exp2", reinterpret_cast<void *>(&simt::exp2)},
      {"gnnc_simt_log2", reinterpret_cast<void *>(&simt::log2)},
      {"gnnc_simt_multiply", reinterpret_cast<void *>(&simt::multiply<simt::Factors::Tf32>)},
      {"gnnc_simt_multiply_bf16",
       reinterpret_cast<void *>(&simt::multiply<simt::Factors::BFloat16>)},
      {"gnnc_simt_multiply_f16", reinterpret_cast<void *>(&simt::multiply<simt::Factors::Float16>)},
      {"gnnc_simt_load_matrices", reinterpret_cast<void *>(&simt::loadMatrices)},
      {"gnnc_simt_matrix", reinterpret_cast<void *>(&simt::matrix)},
      {"gnnc_simt_begin_copy", reinterpret_cast<void *>(&simt::beginCopy)},
      {"gnnc_simt_finish_copies", reinterpret_cast<void *>(&simt::finishCopies)},
      {"gnnc_simt_product", reinterpret_cast<void *>(&simt::product)},
      {"gnnc_simt_access", reinterpret_cast<void *>(&simt::access)}};
  auto found = imports.find(name);
  if (found == imports.end())
    fail(GNNC_INVALID_ARTIFACT, "the artifact's code calls ", name, ", which this runtime lacks");
  return found->second;
}

HostImage::HostImage(const format::VariantT &variant) {
  const format::ImageT &image = *variant.image;
  if (image.cpu_level > format::hostCpuLevel())
    fail(GNNC_UNAVAILABLE, "the artifact needs x86-64-v", image.cpu_level,
         ", but this CPU is x86-64-v", format::hostCpuLevel(), "; compile it for that target");

  size_t size = image.bytes.size();
  void *mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    fail(GNNC_OUT_OF_MEMORY, "cannot map ", size, " bytes for the artifact's code");
  pages.reset(static_cast<char *>(mapped), [size](char *start) { munmap(start, size); });
  std::memcpy(mapped, image.bytes.data(), size);

  auto addressOf = [&](const format::SymbolT &symbol, size_t bytes) {
    if (symbol.offset + bytes > size)
      fail(GNNC_INVALID_ARTIFACT, "the artifact's symbol ", symbol.name, " lies outside its code");
    return pages.get() + symbol.offset;
  };
  for (const auto &symbol : image.imports) {
    void *import = findImport(symbol->name);
    std::memcpy(addressOf(*symbol, sizeof import), static_cast<const void *>(&import),
                sizeof import);
  }
  if (mprotect(mapped, size, PROT_READ | PROT_EXEC) != 0)
    fail(GNNC_UNAVAILABLE,
         "this system does not allow generated code to run: ", std::strerror(errno));

  auto findKernel = [&](const std::string &name) {
    for (const auto &symbol : image.exports)
      if (symbol->name == name)
        return reinterpret_cast<HostKernel>(addressOf(*symbol, 1));
    fail(GNNC_INVALID_ARTIFACT, "the artifact has no code for ", name);
  };
  for (const auto &kernel : variant.host_kernels)
    hostKernels.push_back(findKernel(kernel->name));
  for (const auto &kernel : variant.gpu_kernels)
    gpuKernels.push_back(findKernel(kernel->name));
}

} // namespace gnnc::runtime
