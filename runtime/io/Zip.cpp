#include "io/Zip.h"

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

namespace gnnc::runtime::io {
namespace {

/// Takes little-endian fields in turn.
class ZipRecord {
public:
  ZipRecord(const File &file, uint64_t offset, std::string_view bytes)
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
  ZipRecord part(size_t count) { return {file, offset, bytes(count)}; }
  ZipRecord &skip(size_t count) { return bytes(count), *this; }
  ZipRecord &startingWith(std::string_view signature) {
    return check(bytes(4) == signature), *this;
  }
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
    ZipRecord record(file, start, tail);
    return {record.skip(end + 10).number(2), record.number(4), record.number(4)};
  }
  uint64_t offset = ZipRecord(file, start, tail).skip(end - kLocator + 8).number(8);
  Buffer<char> wide = file.read(offset, kEnd64);
  ZipRecord record(file, offset, textOf(wide));
  return {record.startingWith("PK\x06\x06").skip(28).number(8), record.number(8), record.number(8)};
}

ZipMember readZipEntry(ZipRecord &entry) {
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

  for (ZipRecord extras = entry.part(extraBytes); extras.left() >= 4;) {
    uint64_t kind = extras.number(2);
    ZipRecord extra = extras.part(extras.number(2));
    for (uint64_t *field : {&member.bytes, &member.storedBytes, &member.headerOffset})
      if (kind == kZip64 && *field == UINT32_MAX)
        *field = extra.number(8);
  }
  entry.skip(commentBytes);
  return member;
}

struct ZipIndex {
  struct Entry {
    ZipMember member;
    mutable std::atomic<bool> isChecked = false;
  };
  SharedFile file;
  std::map<std::string, Entry> entries;
};

class ZippedFile : public File {
public:
  ZippedFile(std::string path, std::shared_ptr<const ZipIndex> index, const ZipIndex::Entry &entry)
      : File(std::move(path), entry.member.bytes), index(std::move(index)), entry(entry),
        data(*this->index->file, entry.member, name) {}

  size_t readSome(uint64_t offset, std::span<char> to) const override {
    std::unique_lock lock(mutex);
    if (!contents)
      contents = entry.isChecked && !data.isDeflated ? index->file : data.contents(index->file);
    entry.isChecked = true;
    lock.unlock();
    return contents->readSome(offset + (data.isDeflated ? 0 : data.offset), to);
  }
  Version version() const override { return index->file->version(); }

private:
  std::shared_ptr<const ZipIndex> index;
  const ZipIndex::Entry &entry;
  ZipData data;
  mutable std::mutex mutex;
  mutable SharedFile contents;
};

class ZippedFolder : public Folder {
public:
  ZippedFolder(std::string name, std::shared_ptr<const ZipIndex> index, std::string prefix)
      : Folder(std::move(name)), index(std::move(index)), prefix(std::move(prefix)) {}

  SharedFile file(const std::string &path) const override {
    auto found = index->entries.find(prefix + path);
    return found == index->entries.end()
               ? nullptr
               : std::make_shared<ZippedFile>(name + "/" + path, index, found->second);
  }

  SharedFolder folder(const std::string &path) const override {
    std::string inner = prefix + path + "/";
    auto first = index->entries.lower_bound(inner);
    return first == index->entries.end() || !first->first.starts_with(inner)
               ? nullptr
               : std::make_shared<ZippedFolder>(name + "/" + path, index, inner);
  }

  std::vector<std::string> entries() const override {
    std::set<std::string> names;
    for (auto at = index->entries.upper_bound(prefix);
         at != index->entries.end() && at->first.starts_with(prefix); ++at)
      names.insert(at->first.substr(0, at->first.find('/', prefix.size())).substr(prefix.size()));
    return {names.begin(), names.end()};
  }

private:
  std::shared_ptr<const ZipIndex> index;
  std::string prefix;
};

} // namespace

std::vector<ZipMember> readZipDirectory(const File &file) {
  constexpr uint64_t kLongestDirectory = 256 << 20;
  auto [entries, bytes, offset] = findZipDirectory(file);
  expect(bytes <= kLongestDirectory, file.name, "its ZIP directory claims ", bytes,
         " bytes, but may have at most ", kLongestDirectory);
  Buffer<char> stored = file.read(offset, bytes);
  std::vector<ZipMember> members;
  ZipRecord directory(file, offset, textOf(stored));
  while (directory.left() > 0)
    members.push_back(readZipEntry(directory));
  directory.check(members.size() == entries);
  return members;
}

uint64_t findZipData(const File &file, const ZipMember &member) {
  constexpr size_t kFixedBytes = 30;
  Buffer<char> stored = file.read(member.headerOffset, kFixedBytes + member.name.size());
  ZipRecord header(file, member.headerOffset, textOf(stored));
  uint64_t nameBytes = header.startingWith("PK\x03\x04").skip(22).number(2),
           extraBytes = header.number(2);
  // No checksum covers a name, but it is stored twice.
  header.check(header.bytes(nameBytes) == member.name);
  uint64_t offset = member.headerOffset + stored.size() + extraBytes;
  file.checkRange(offset, member.storedBytes);
  return offset;
}

ZipData::ZipData(const File &file, const ZipMember &member, std::string shown)
    : name(std::move(shown)), offset(findZipData(file, member)), storedBytes(member.storedBytes),
      bytes(member.bytes), crc(member.crc), isDeflated(member.codec == Codec::Deflate) {
  expect(member.codec.has_value(), name,
         "it is encrypted, or compressed by something other than deflate");
  expect(canHold(*member.codec, storedBytes, bytes), name, "it claims ", bytes,
         " bytes, which the ", storedBytes, " at offset ", offset, " cannot hold");
}

SharedFile ZipData::contents(const SharedFile &file) const {
  std::string where = concat(name, ", at offset ", offset);
  SharedFile held = file;
  if (isDeflated) {
    Buffer<char> inflated(bytes);
    Buffer<char> stored = file->read(offset, storedBytes);
    if (const char *fault = decode(Codec::Deflate, textOf(stored), inflated))
      refuse(where, fault);
    held = memoryFile(name, std::move(inflated));
  }
  expect(crc32Of(*held, isDeflated ? 0 : offset, bytes) == crc, where,
         "its checksum does not match");
  return held;
}

SharedFolder zipFolder(SharedFile file, std::span<const ZipMember> members) {
  auto index = std::make_shared<ZipIndex>();
  index->file = std::move(file);
  for (const ZipMember &member : members) {
    // A damaged name would pass for a chunk that was left out.
    findZipData(*index->file, member);
    index->entries[member.name].member = member;
  }
  return std::make_shared<ZippedFolder>(index->file->name, index, "");
}

} // namespace gnnc::runtime::io
