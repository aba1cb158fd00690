#include "io/arrays/Zip.h"

#include <cstring>

namespace gnnc::runtime::io {
namespace {

/// Takes little-endian fields in turn.
class Record {
public:
  Record(const File &file, uint64_t offset, std::string_view bytes)
      : file(file), offset(offset), rest(bytes) {}

  void check(bool isSound) const {
    expect(isSound, file.name, "its ZIP directory is truncated or damaged, near offset ", offset);
  }

  std::string_view bytes(size_t count) {
    check(count <= rest.size());
    std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    offset += count;
    return taken;
  }
  uint64_t number(size_t count) {
    uint64_t value = 0;
    std::memcpy(&value, bytes(count).data(), count);
    return value;
  }
  Record part(size_t count) { return {file, offset, bytes(count)}; }
  Record &skip(size_t count) { return bytes(count), *this; }
  Record &startingWith(std::string_view signature) { return check(bytes(4) == signature), *this; }
  size_t left() const { return rest.size(); }

private:
  const File &file;
  uint64_t offset;
  std::string_view rest;
};

struct ZipDirectory {
  uint64_t entries, bytes, offset;
};

/// From the records at the end of the file.
ZipDirectory findZipDirectory(const File &file) {
  constexpr size_t kEnd = 22, kLocator = 20, kEnd64 = 56, kLongestComment = 65535;
  uint64_t start = file.size - std::min(file.size, kLocator + kEnd + kLongestComment);
  Buffer<char> stored = file.read(start, file.size - start);
  std::string_view tail = textOf(stored);
  size_t end = tail.rfind("PK\x05\x06");
  expect(end != tail.npos, file.name, "it is truncated: there is no ZIP directory before offset ",
         file.size);

  if (end < kLocator || !tail.substr(end - kLocator).starts_with("PK\x06\x07")) {
    Record record(file, start, tail);
    return {record.skip(end + 10).number(2), record.number(4), record.number(4)};
  }
  uint64_t offset = Record(file, start, tail).skip(end - kLocator + 8).number(8);
  Buffer<char> wide = file.read(offset, kEnd64);
  Record record(file, offset, textOf(wide));
  return {record.startingWith("PK\x06\x06").skip(28).number(8), record.number(8), record.number(8)};
}

ZipMember readZipEntry(Record &entry) {
  constexpr uint64_t kEncrypted = 1, kDeflated = 8, kZip64 = 1;
  ZipMember member;
  uint64_t flags = entry.startingWith("PK\x01\x02").skip(4).number(2), method = entry.number(2);
  if (!(flags & kEncrypted) && (method == 0 || method == kDeflated))
    member.codec = method == 0 ? Codec::None : Codec::Deflate;
  member.crc = entry.skip(4).number(4);
  member.storedBytes = entry.number(4);
  member.bytes = entry.number(4);
  uint64_t nameBytes = entry.number(2), extraBytes = entry.number(2),
           commentBytes = entry.number(2);
  member.headerOffset = entry.skip(8).number(4);
  member.name = entry.bytes(nameBytes);

  for (Record extras = entry.part(extraBytes); extras.left() >= 4;) {
    uint64_t kind = extras.number(2);
    Record extra = extras.part(extras.number(2));
    for (uint64_t *field : {&member.bytes, &member.storedBytes, &member.headerOffset})
      if (kind == kZip64 && *field == UINT32_MAX)
        *field = extra.number(8);
  }
  entry.skip(commentBytes);
  return member;
}

} // namespace

std::vector<ZipMember> readZipDirectory(const File &file) {
  constexpr uint64_t kLongestDirectory = 256 << 20;
  auto [entries, bytes, offset] = findZipDirectory(file);
  expect(bytes <= kLongestDirectory, file.name, "its ZIP directory claims ", bytes,
         " bytes, but may have at most ", kLongestDirectory);
  Buffer<char> stored = file.read(offset, bytes);
  std::vector<ZipMember> members;
  Record directory(file, offset, textOf(stored));
  while (directory.left() > 0)
    members.push_back(readZipEntry(directory));
  directory.check(members.size() == entries);
  return members;
}

uint64_t findZipData(const File &file, const ZipMember &member) {
  constexpr size_t kFixedBytes = 30;
  Buffer<char> stored = file.read(member.headerOffset, kFixedBytes + member.name.size());
  Record header(file, member.headerOffset, textOf(stored));
  uint64_t nameBytes = header.startingWith("PK\x03\x04").skip(22).number(2),
           extraBytes = header.number(2);
  // No checksum covers a name, but it is stored twice.
  header.check(header.bytes(nameBytes) == member.name);
  uint64_t offset = member.headerOffset + stored.size() + extraBytes;
  file.checkRange(offset, member.storedBytes);
  return offset;
}

} // namespace gnnc::runtime::io
