// Checksums and compression on the CPU.

#ifndef GNNC_RUNTIME_IO_CODECS_H
#define GNNC_RUNTIME_IO_CODECS_H

#include "io/Storage.h"

#include <optional>

namespace gnnc::runtime::io {

enum class Codec : uint8_t { None, Gzip, Zstd, Deflate, Zlib, Lz4, Blosc };
/// For writing.
constexpr int kGzipLevel = 4, kZstdLevel = 3;

uint32_t crc32c(std::string_view bytes);
/// ZIP's and gzip's checksum, of a range of a file, on all threads.
uint32_t crc32Of(const File &file, uint64_t offset, uint64_t bytes);

constexpr size_t kChecksumBytes = 4;
void appendChecksum(std::string &bytes);
/// The bytes without their CRC32C, or nothing if it is wrong.
std::optional<std::string_view> withoutChecksum(std::string_view bytes);

/// Whether so few bytes could decode to so many.
bool canHold(Codec codec, uint64_t storedBytes, uint64_t decodedBytes);

/// Null if `to` was filled exactly, and otherwise what is wrong. Safe on any bytes.
const char *decode(Codec codec, std::string_view from, std::span<char> to);
/// By gzip or zstd, or not at all.
std::string encode(Codec codec, std::string_view bytes);

/// Whether it is one plain frame that states this size, as a GPU's decoder assumes.
bool isOneFrame(Codec codec, std::string_view stored, uint64_t decodedBytes);

inline bool isGzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }
/// All the members of a gzip file, whose size is not known.
Buffer<char> gunzip(std::string_view stored, std::string_view name);

} // namespace gnnc::runtime::io

#endif
