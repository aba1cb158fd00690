#include "cuda/Linker.h"

#include "base/Cache.h"
#include "base/Error.h"
#include "base/Library.h"
#include "base/Profiling.h"
#include "base/Stopping.h"
#include "cpu/Threads.h"
#include "cuda/Abi.h"
#include "driver/Driver.h"
#include "format/Envelope.h"

#include <algorithm>
#include <atomic>
#include <elf.h>
#include <memory>
#include <numeric>
#include <ranges>

namespace gnnc::runtime::cuda {

static std::atomic<int64_t> links = 0;

int64_t linkCount() { return links; }

static const abi::JitLink &jitLink() {
  static const abi::JitLink api = [] {
    Library library = openNvidiaLibrary("libnvJitLink");
    abi::JitLink bound{};
#define GNNC_BIND(name) library.bind(bound.name, "nvJitLink" #name)
    GNNC_BIND(Version);
    GNNC_BIND(Create);
    GNNC_BIND(Destroy);
    GNNC_BIND(AddData);
    GNNC_BIND(Complete);
    GNNC_BIND(GetLinkedCubinSize);
    GNNC_BIND(GetLinkedCubin);
    GNNC_BIND(GetErrorLogSize);
    GNNC_BIND(GetErrorLog);
#undef GNNC_BIND
    return bound;
  }();
  return api;
}

Library openRtc() {
  Library library = openNvidiaLibrary("libnvrtc");
  decltype(abi::Rtc::Version) version = nullptr;
  library.bind(version, "nvrtcVersion");
  int major = 0, minor = 0;
  version(&major, &minor);
  // NVRTC 13.0 asks the system for this by name, and so misses it in a wheel's folder unless it is
  // loaded already.
  std::string path = library.path(), folder = path.substr(0, path.rfind('/') + 1);
  Library::ifFound(concat(folder, "libnvrtc-builtins.so.", major, ".", minor));
  return library;
}

static const abi::Rtc &rtc() {
  static const abi::Rtc api = [] {
    Library library = openRtc();
    abi::Rtc bound{};
#define GNNC_BIND(name) library.bind(bound.name, "nvrtc" #name)
    GNNC_BIND(Version);
    GNNC_BIND(CreateProgram);
    GNNC_BIND(DestroyProgram);
    GNNC_BIND(CompileProgram);
    GNNC_BIND(GetProgramLogSize);
    GNNC_BIND(GetProgramLog);
    GNNC_BIND(GetLTOIRSize);
    GNNC_BIND(GetLTOIR);
#undef GNNC_BIND
    return bound;
  }();
  return api;
}

/// NVRTC has no standard library, and hardly any source does without these.
constexpr const char *kIntegerTypes = R"(#pragma once
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
)";

static std::string compileToIr(const std::string &source, const char *name,
                               const std::string &architecture) {
  const abi::Rtc &api = rtc();
  abi::Handle program = nullptr;
  std::unique_ptr<abi::Handle, decltype(api.DestroyProgram)> owner(&program, api.DestroyProgram);
  auto expect = [&](int result) {
    if (result == 0)
      return;
    size_t size = 0;
    std::string log(program && api.GetProgramLogSize(program, &size) == 0 ? size : 0, '\0');
    if (!log.empty())
      api.GetProgramLog(program, log.data());
    fail(GNNC_INVALID_PROGRAM, "NVRTC cannot compile the CUDA source (error ", result, "):\n",
         log.c_str());
  };
  std::array headers = {kIntegerTypes, "#include <stdint.h>"}, names = {"stdint.h", "cstdint"};
  std::array options = {architecture.c_str(), "-dlto", "-rdc=true", "--pre-include=stdint.h"};
  expect(api.CreateProgram(&program, source.c_str(), name, headers.size(), headers.data(),
                           names.data()));
  expect(api.CompileProgram(program, options.size(), options.data()));
  size_t size = 0;
  expect(api.GetLTOIRSize(program, &size));
  std::string ir(size, '\0');
  expect(api.GetLTOIR(program, ir.data()));
  return ir;
}

static std::string link(const Image &image, const std::string &architecture) {
  ProfiledRange range("link");
  const abi::JitLink &api = jitLink();
  abi::Handle linker = nullptr;
  std::unique_ptr<abi::Handle, decltype(api.Destroy)> owner(&linker, api.Destroy);
  auto expect = [&](int result) {
    if (result == 0)
      return;
    size_t size = 0;
    std::string log(linker && api.GetErrorLogSize(linker, &size) == 0 ? size : 0, '\0');
    if (!log.empty())
      api.GetErrorLog(linker, log.data());
    fail(image.sources.empty() ? GNNC_DEVICE_ERROR : GNNC_INVALID_PROGRAM,
         "nvJitLink cannot link with ", architecture, " (error ", result, "): ", log.c_str());
  };
  std::array options = {architecture.c_str(), "-lto"};
  expect(api.Create(&linker, image.sources.empty() ? 1 : 2, options.data()));
  if (std::string ptx(image.code); image.sources.empty())
    expect(api.AddData(linker, abi::kInputPtx, ptx.c_str(), ptx.size() + 1, "kernels.ptx"));
  // The user's come first, so that a fault in them is reported sooner.
  for (const std::string &source : std::views::reverse(image.sources)) {
    const char *name = &source == image.sources.data() ? "kernels.cu" : "source";
    std::string ir = compileToIr(source, name, architecture);
    expect(api.AddData(linker, abi::kInputLtoIr, ir.data(), ir.size(), name));
  }
  expect(api.Complete(linker));
  size_t size = 0;
  expect(api.GetLinkedCubinSize(linker, &size));
  std::string cubin(size, '\0');
  expect(api.GetLinkedCubin(linker, cubin.data()));
  ++links;
  return cubin;
}

/// The driver takes no size with a cubin, and would read past the end of a truncated one. CuPy
/// strips a cubin's last byte as if it ended a string; the copy that is loaded has that zero again.
static void checkCubin(std::string_view image) {
  Elf64_Ehdr header{};
  auto holds = [&](uint64_t offset, uint64_t bytes) {
    return offset <= image.size() && bytes <= image.size() + 1 - offset;
  };
  require(image.size() >= sizeof header, "the cubin is truncated");
  std::memcpy(&header, image.data(), sizeof header);
  require(holds(header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize) &&
              holds(header.e_phoff, uint64_t{header.e_phnum} * header.e_phentsize),
          "the cubin is truncated");
}

std::string Image::digest() const {
  std::string all = format::digest(code);
  for (const std::string &source : sources)
    all += format::digest(source);
  return all;
}

static std::string cubinOf(const Image &image, int capability) {
  if (image.code.starts_with(ELFMAG)) {
    checkCubin(image.code);
    return std::string(image.code);
  }
  unsigned major = 0, minor = 0;
  jitLink().Version(&major, &minor);
  bool isExact = image.code.find(concat(".target sm_", capability, "a")) != std::string::npos;
  std::string architecture = concat("-arch=sm_", capability, isExact ? "a" : "");
  std::string key = concat(image.digest(), " nvJitLink ", major, ".", minor, " ", architecture);
  if (int rtcMajor = 0, rtcMinor = 0;
      !image.sources.empty() && rtc().Version(&rtcMajor, &rtcMinor) == 0) {
    if (std::pair(rtcMajor, rtcMinor) > std::pair<int, int>(major, minor))
      fail(GNNC_UNAVAILABLE, "nvJitLink ", major, ".", minor, " cannot link what the newer NVRTC ",
           rtcMajor, ".", rtcMinor, " compiles; run pip install 'nvidia-cuda-nvrtc==", major, ".",
           minor, ".*'");
    key += concat(" NVRTC ", rtcMajor, ".", rtcMinor);
  }
  if (std::optional<std::string> cached = loadFromCache(key))
    return *cached;
  std::string cubin = link(image, architecture);
  storeInCache(key, cubin);
  return cubin;
}

static std::vector<std::string> linkAll(const std::vector<Image> &images, int capability) {
  // The longest starts first, and source takes longer than any PTX.
  std::vector<size_t> order(images.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t index) {
    return std::pair(images[index].sources.size(), images[index].code.size());
  });
  std::vector<std::string> cubins(images.size());
  parallelForChecked(std::ssize(images), [&](int64_t turn) {
    cubins[order[turn]] = cubinOf(images[order[turn]], capability);
  });
  return cubins;
}

std::vector<std::string> cubinsOf(const std::vector<Image> &images, int capability) {
  if (images.empty())
    return {};
  // NVIDIA's libraries cannot be interrupted, so a caller that stops leaves them these copies.
  struct Job {
    std::list<std::pair<std::string, std::vector<std::string>>> copies;
    std::vector<Image> images;
    std::vector<std::string> cubins;
    std::exception_ptr failure;
  };
  auto job = std::make_shared<Job>();
  for (const Image &image : images) {
    auto &[code, sources] = job->copies.emplace_back(
        image.code, std::vector(image.sources.begin(), image.sources.end()));
    job->images.push_back({code, sources});
  }
  auto work = [job, capability] {
    try {
      job->cubins = linkAll(job->images, capability);
    } catch (...) {
      job->failure = std::current_exception();
    }
  };
  if (gnnc_status_t status = runAside(work, OnStop::Leave, Reentry::Forbidden))
    fail(status, status == GNNC_CANCELLED ? "the caller cancelled" : "cannot start a thread");
  if (job->failure)
    std::rethrow_exception(job->failure);
  return std::move(job->cubins);
}

} // namespace gnnc::runtime::cuda
