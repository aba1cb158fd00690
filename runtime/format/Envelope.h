// The bytes around an artifact or a cache entry: a magic number, a version, a length and a
// checksum.

#ifndef GNNC_RUNTIME_FORMAT_ENVELOPE_H
#define GNNC_RUNTIME_FORMAT_ENVELOPE_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace gnnc::format {

struct Envelope {
  /// The header, little-endian. Its size keeps the payload aligned.
  struct Header {
    std::array<char, 4> magic;
    uint32_t version;
    uint64_t size;
    uint64_t checksum;
    uint64_t reserved;
  };

  std::array<char, 4> magic;
  uint32_t version;

  std::string seal(std::string_view payload) const {
    Header header{magic, version, payload.size(), XXH3_64bits(payload.data(), payload.size()), 0};
    return std::string(reinterpret_cast<const char *>(&header), sizeof header).append(payload);
  }

  /// Returns what is wrong with `bytes`, or nothing after setting `payload`.
  std::string open(std::string_view bytes, std::string_view &payload) const {
    Header header{};
    if (bytes.size() < sizeof header)
      return "it is truncated";
    std::memcpy(&header, bytes.data(), sizeof header);
    if (header.magic != magic)
      return "it does not begin with " + std::string(magic.data(), magic.size());
    if (header.version != version)
      return "it has format version " + std::to_string(header.version) + ", and this gnnc reads " +
             std::to_string(version);
    payload = bytes.substr(sizeof header);
    if (header.size != payload.size())
      return "it should hold " + std::to_string(header.size) + " bytes, but holds " +
             std::to_string(payload.size());
    if (header.checksum != XXH3_64bits(payload.data(), payload.size()) || header.reserved != 0)
      return "its checksum does not match";
    return {};
  }
};

constexpr Envelope kArtifactEnvelope{{'G', 'N', 'N', 'C'}, 1};
constexpr Envelope kCacheEnvelope{{'G', 'N', 'N', '$'}, 1};

/// 32 hexadecimal digits that identify `text`.
inline std::string digest(std::string_view text) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(text.data(), text.size()));
  std::string digits;
  for (unsigned char byte : hash.digest)
    digits.append({"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]});
  return digits;
}

} // namespace gnnc::format

#endif
