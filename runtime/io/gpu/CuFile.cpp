#include "io/gpu/CuFile.h"

#include "base/Library.h"
#include "io/gpu/Abi.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace gnnc::runtime::io::cufile {
namespace {

struct Started : Functions {
  Started() {
    Library library("libcufile.so.0", "install it with: pip install nvidia-cufile");
    library.bind(start, "cuFileDriverOpen");
    library.bind(describe, "cuFileDriverGetProperties");
    library.bind(attach, "cuFileHandleRegister");
    library.bind(detach, "cuFileHandleDeregister");
    library.bind(read, "cuFileRead");
    if (int error = start().error)
      fail(GNNC_UNAVAILABLE, "cuFile cannot start (error ", error, ")");
  }
};

const Functions &functions() {
  static const Started opened;
  return opened;
}

/// A bit for each `Storage`.
unsigned supportedStorage() {
  if (access("/proc/driver/nvidia-fs/version", F_OK) != 0)
    return 0;
  try {
    Properties properties{};
    bool isKnown = functions().describe(&properties).error == 0 && properties.major > 0;
    return isKnown ? properties.supported : 0;
  } catch (const Error &) {
    return 0;
  }
}

/// The bits of which the driver must report one.
unsigned storageOf(const File &file) {
  constexpr long kLustreMagic = 0x0bd00bd0, kWekaMagic = 0x18031977, kGpfsMagic = 0x47504653,
                 kBeeGfsMagic = 0x19830326;
  struct statfs system{};
  if (fstatfs(file.descriptor(), &system) != 0)
    return 0;
  switch (system.f_type) {
    // clang-format off
  case kLustreMagic: return 1 << kLustre;
  case kWekaMagic: return 1 << kWeka;
  case NFS_SUPER_MAGIC: return 1 << kNfs;
  case kGpfsMagic: return 1 << kGpfs;
  case kBeeGfsMagic: return 1 << kBeeGfs;
  case EXT4_SUPER_MAGIC: case XFS_SUPER_MAGIC: return 1 << kNvme | 1 << kNvmeOverFabrics;
  default: return 0;
    // clang-format on
  }
}

} // namespace

bool bypassesHost(const File &file, size_t bytes) {
  if (bytes < 256 << 10 || file.descriptor() < 0)
    return false;
  static const unsigned supported = supportedStorage();
  return supported && (supported & storageOf(file));
}

Handle::Handle(const File &file) : name(file.name) {
  require(file.descriptor() >= 0, "cuFile cannot read ", file.name, ", which is not on a disk");
  const Functions &api = functions();
  // O_DIRECT belongs to a descriptor, and the file's own must go on using the page cache.
  std::string link = concat("/proc/self/fd/", file.descriptor());
  Description description;
  description.descriptor = open(link.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
  if (description.descriptor < 0)
    failOn("read directly from", file.name, errno);
  descriptor = {nullptr, [number = description.descriptor](void *) { close(number); }};
  void *handle = nullptr;
  if (int error = api.attach(&handle, &description).error)
    fail(GNNC_UNAVAILABLE, "cuFile cannot use ", file.name, " (error ", error,
         "); it serves only some file systems, and its log says more");
  attached.reset(handle, api.detach);
}

void Handle::read(uint64_t offset, std::span<char> to) const {
  while (!to.empty()) {
    ssize_t count =
        functions().read(attached.get(), to.data(), to.size(), static_cast<off_t>(offset), 0);
    if (int cause = errno; count == -1)
      failOn("read", concat(name, " at offset ", offset), cause);
    if (count < 0)
      fail(GNNC_DEVICE_ERROR, "cuFile cannot read ", name, " (error ", -count, ")");
    expect(count > 0, name, "it ended at offset ", offset);
    offset += count;
    to = to.subspan(count);
  }
}

} // namespace gnnc::runtime::io::cufile
