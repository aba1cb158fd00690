#include "io/gpu/Nvcomp.h"

#include "base/Library.h"
#include "io/gpu/Abi.h"

#include <mutex>

namespace gnnc::runtime::io::nvcomp {
namespace {

struct Decoder : Functions {
  Decoder(const Library &library, bool isVersion5, const std::string &prefix) {
    library.bind(alignments, (prefix + "GetRequiredAlignments").c_str());
    library.bind(launch, (prefix + "Async").c_str());
    if (isVersion5)
      library.bind(scratchOf5, (prefix + "GetTempSizeAsync").c_str());
    else
      library.bind(scratchOf6, (prefix + "GetTempSize").c_str());
  }
};

struct Decoders {
  Decoders(const Library &library, bool isVersion5)
      : gzip(library, isVersion5, "nvcompBatchedGzipDecompress"),
        zstd(library, isVersion5, "nvcompBatchedZstdDecompress") {}
  Decoder gzip, zstd;
};

/// Null while there is none; a folder that holds one may be added later.
const Decoders *decoders() {
  static std::mutex mutex;
  static const Decoders *found = nullptr;
  std::lock_guard lock(mutex);
  for (int version : {6, 5})
    if (!found)
      if (std::optional<Library> library = Library::ifFound(concat("libnvcomp.so.", version)))
        found = new Decoders(*library, version == 5);
  return found;
}

const Decoder &decoderFor(Codec codec) {
  return codec == Codec::Gzip ? decoders()->gzip : decoders()->zstd;
}

void checkStatus(int status, const char *action) {
  if (status != 0)
    fail(GNNC_DEVICE_ERROR, "nvCOMP cannot ", action, " (status ", status, ")");
}

} // namespace

const char *whyMissing() {
  return decoders() ? nullptr : "nvCOMP 5 or 6 was not found (pip install 'gnnc[nvcomp]')";
}

size_t scratchBytes(Codec codec, size_t tiles, size_t tileBytes, void *stream) {
  const Decoder &decoder = decoderFor(codec);
  Alignments needed{};
  checkStatus(decoder.alignments({}, &needed), "tell its alignments");
  if (needed.input > 16 || needed.output > 256 || needed.scratch > 256)
    fail(GNNC_UNAVAILABLE, "this nvCOMP needs tiles to be more aligned than gnnc's are");
  size_t bytes = 0, total = tiles * tileBytes;
  checkStatus(decoder.scratchOf5 ? decoder.scratchOf5(tiles, tileBytes, {}, &bytes, total)
                                 : decoder.scratchOf6(tiles, tileBytes, {}, &bytes, total, stream),
              "size its scratch memory");
  return bytes;
}

void decode(const Decoding &job, void *stream) {
  checkStatus(decoderFor(job.codec).launch(job.from, job.fromBytes, job.toBytes, job.sizes,
                                           job.tiles, job.scratch.data(), job.scratch.size(),
                                           job.to, {}, job.statuses, stream),
              "start decoding");
}

} // namespace gnnc::runtime::io::nvcomp
