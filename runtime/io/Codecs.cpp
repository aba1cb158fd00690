#include "io/Codecs.h"

#include "cpu/Threads.h"

#include <algorithm>
#include <blosc.h>
#include <cstring>
#include <libdeflate.h>
#include <lz4.h>
#include <nmmintrin.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

namespace gnnc::runtime::io {

template <typename Number>
static Number numberAt(const char *bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

/// Every CPU that gnnc runs on has the instruction.
__attribute__((target("sse4.2"))) uint32_t crc32c(std::string_view bytes) {
  uint64_t sum = UINT32_MAX;
  const char *at = bytes.data(), *end = at + bytes.size();
  for (; end - at >= 8; at += 8)
    sum = _mm_crc32_u64(sum, numberAt<uint64_t>(at));
  for (; at < end; ++at)
    sum = _mm_crc32_u8(sum, *at);
  return ~sum;
}

uint32_t crc32Of(const File &file, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kPart = 1 << 20;
  file.checkRange(offset, bytes);
  auto lengthOf = [&](uint64_t part) { return std::min(kPart, bytes - part * kPart); };
  std::vector<uint32_t> sums((bytes + kPart - 1) / kPart);
  parallelForChecked(std::ssize(sums), [&](uint64_t part) {
    Buffer<char> contents = file.read(offset + part * kPart, lengthOf(part));
    sums[part] = libdeflate_crc32(0, contents.data(), contents.size());
  });
  uint32_t total = 0;
  for (size_t part = 0; part < sums.size(); ++part)
    total = crc32_combine(total, sums[part], static_cast<z_off_t>(lengthOf(part)));
  return total;
}

void appendChecksum(std::string &bytes) {
  uint32_t sum = crc32c(bytes);
  bytes.append(reinterpret_cast<const char *>(&sum), sizeof sum);
}

std::optional<std::string_view> withoutChecksum(std::string_view bytes) {
  if (bytes.size() < kChecksumBytes)
    return std::nullopt;
  bytes.remove_suffix(kChecksumBytes);
  bool matches = crc32c(bytes) == numberAt<uint32_t>(bytes.data() + bytes.size());
  return matches ? std::optional(bytes) : std::nullopt;
}

bool canHold(Codec codec, uint64_t storedBytes, uint64_t decodedBytes) {
  // At best, deflate spends 2 bits on 258 bytes, and zstd, which Blosc may use, 4 bytes on 128 KiB.
  uint64_t bestRatio = codec == Codec::Zstd || codec == Codec::Blosc ? 32768 : 1032;
  return codec == Codec::None ? storedBytes == decodedBytes
                              : decodedBytes / bestRatio <= storedBytes;
}

template <auto release, typename State>
static auto owned(State *state) {
  if (!state)
    throw std::bad_alloc();
  return std::unique_ptr<State, decltype(release)>(state, release);
}

constexpr const char *kTooLong = "it decodes to more bytes than it should",
                     *kTooShort = "it decodes to fewer bytes than it should",
                     *kUndecodable = "its compressed bytes are damaged";

static const char *inflateExactly(Codec codec, std::string_view from, std::span<char> to) {
  static thread_local auto state =
      owned<libdeflate_free_decompressor>(libdeflate_alloc_decompressor());
  auto step = codec == Codec::Gzip   ? libdeflate_gzip_decompress_ex
              : codec == Codec::Zlib ? libdeflate_zlib_decompress_ex
                                     : libdeflate_deflate_decompress_ex;
  do {
    size_t taken = 0, made = 0;
    if (auto result =
            step(state.get(), from.data(), from.size(), to.data(), to.size(), &taken, &made))
      return result == LIBDEFLATE_INSUFFICIENT_SPACE ? kTooLong : kUndecodable;
    from.remove_prefix(taken);
    to = to.subspan(made);
  } while (codec == Codec::Gzip && !from.empty());
  return to.empty() ? nullptr : kTooShort;
}

/// Blosc and numcodecs' LZ4 both begin with the decoded size.
static const char *decodeSized(Codec codec, std::string_view from, std::span<char> to) {
  constexpr size_t kSizeBytes = sizeof(uint32_t);
  size_t stated = 0;
  if (from.size() < kSizeBytes || from.size() > INT32_MAX)
    return kUndecodable;
  if (codec == Codec::Lz4)
    std::memcpy(&stated, from.data(), kSizeBytes);
  else if (blosc_cbuffer_validate(from.data(), from.size(), &stated) != 0)
    return kUndecodable;
  if (stated != to.size())
    return stated > to.size() ? kTooLong : kTooShort;
  int made = codec == Codec::Blosc
                 ? blosc_decompress_ctx(from.data(), to.data(), to.size(), /*numinternalthreads=*/1)
                 : LZ4_decompress_safe(from.data() + kSizeBytes, to.data(),
                                       static_cast<int>(from.size() - kSizeBytes),
                                       static_cast<int>(to.size()));
  return made == std::ssize(to) ? nullptr : kUndecodable;
}

const char *decode(Codec codec, std::string_view from, std::span<char> to) {
  if (codec == Codec::Blosc || codec == Codec::Lz4)
    return decodeSized(codec, from, to);
  if (codec != Codec::Zstd)
    return inflateExactly(codec, from, to);
  static thread_local auto state = owned<ZSTD_freeDCtx>(ZSTD_createDCtx());
  size_t made = ZSTD_decompressDCtx(state.get(), to.data(), to.size(), from.data(), from.size());
  if (ZSTD_isError(made))
    return ZSTD_getErrorCode(made) == ZSTD_error_dstSize_tooSmall ? kTooLong : kUndecodable;
  return made == to.size() ? nullptr : kTooShort;
}

std::string encode(Codec codec, std::string_view bytes) {
  std::string stored;
  if (codec == Codec::Gzip) {
    static thread_local auto state =
        owned<libdeflate_free_compressor>(libdeflate_alloc_compressor(kGzipLevel));
    stored.resize(libdeflate_gzip_compress_bound(state.get(), bytes.size()));
    stored.resize(libdeflate_gzip_compress(state.get(), bytes.data(), bytes.size(), stored.data(),
                                           stored.size()));
  } else if (codec == Codec::Zstd) {
    static thread_local auto state = owned<ZSTD_freeCCtx>(ZSTD_createCCtx());
    stored.resize(ZSTD_compressBound(bytes.size()));
    size_t made = ZSTD_compressCCtx(state.get(), stored.data(), stored.size(), bytes.data(),
                                    bytes.size(), kZstdLevel);
    // With room for the bound, only an allocation can fail.
    if (ZSTD_isError(made))
      throw std::bad_alloc();
    stored.resize(made);
  } else {
    stored = bytes;
  }
  return stored;
}

bool isOneFrame(Codec codec, std::string_view stored, uint64_t decodedBytes) {
  using namespace std::string_view_literals;
  if (codec == Codec::Gzip)
    return stored.size() > 18 && stored.starts_with("\x1f\x8b\x08\x00"sv) &&
           numberAt<uint32_t>(stored.data() + stored.size() - 4) == decodedBytes;
  return stored.starts_with("\x28\xb5\x2f\xfd") &&
         ZSTD_getFrameContentSize(stored.data(), stored.size()) == decodedBytes &&
         ZSTD_findFrameCompressedSize(stored.data(), stored.size()) == stored.size() &&
         ZSTD_getDictID_fromFrame(stored.data(), stored.size()) == 0;
}

Buffer<char> gunzip(std::string_view stored, std::string_view name) {
  auto state = owned<libdeflate_free_decompressor>(libdeflate_alloc_decompressor());
  // A member that finds no room starts again with twice as much, which at most doubles the time.
  Buffer<char> text(4 * stored.size());
  size_t offset = 0, length = 0;
  // Tape archivers pad a file with zeros.
  while (stored.find_first_not_of('\0', offset) != stored.npos) {
    size_t taken = 0, made = 0;
    libdeflate_result result =
        libdeflate_gzip_decompress_ex(state.get(), &stored[offset], stored.size() - offset,
                                      text.data() + length, text.size() - length, &taken, &made);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE &&
        canHold(Codec::Gzip, stored.size(), text.size())) {
      size_t room = 2 * text.size();
      text.resize(length);
      text.resize(room);
      continue;
    }
    expect(result == LIBDEFLATE_SUCCESS, name, "the gzip data from offset ", offset,
           " on are truncated or damaged");
    offset += taken;
    length += made;
  }
  text.resize(length);
  return text;
}

} // namespace gnnc::runtime::io
