#include "io/arrays/Npz.h"

#include "io/arrays/Npy.h"
#include "io/arrays/Zip.h"

#include <algorithm>
#include <zlib.h>

namespace gnnc::runtime::io {

bool Npz::begins(std::string_view head) {
  return head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06");
}

Npz::Npz(SharedFile given) : file(std::move(given)) {
  for (const ZipMember &entry : readZipDirectory(*file)) {
    expect(!entry.name.ends_with(".pkl"), file->name,
           "it holds a pickle, as torch.save writes, and gnnc never loads those");
    uint64_t offset = findZipData(*file, entry);
    if (!entry.name.ends_with(".npy"))
      continue;
    std::string key = entry.name.substr(0, entry.name.size() - 4),
                shown = concat(file->name, ", member ", excerpt(key));
    expect(entry.codec.has_value(), shown,
           "it is encrypted, or compressed by something other than deflate");
    expect(canHold(*entry.codec, entry.storedBytes, entry.bytes), shown, "it claims ", entry.bytes,
           " bytes, which the ", entry.storedBytes, " at offset ", offset, " cannot hold");
    Member member{shown,       offset,    entry.storedBytes,
                  entry.bytes, entry.crc, entry.codec == Codec::Deflate};
    expect(members.emplace(key, member).second, shown, "the archive has two of that name");
  }
}

std::vector<std::string> Npz::names() const {
  std::vector<std::string> keys;
  keys.reserve(members.size());
  for (const auto &[key, _] : members)
    keys.push_back(key);
  return keys;
}

const Npz::Member &Npz::find(const std::string &member) const {
  expect(has(member), name(), "it has no array named ", excerpt(member));
  return members.at(member);
}

std::string Npz::headOf(const Member &member) const {
  // Deflate makes nothing twice as long.
  Buffer<char> stored =
      file->read(member.offset, std::min(member.storedBytes, 2 * kLongestNpyHeader));
  if (!member.isDeflated)
    return std::string(textOf(stored));
  std::string head(kLongestNpyHeader, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef *>(stored.data()),
                  .avail_in = static_cast<uInt>(stored.size()),
                  .next_out = reinterpret_cast<Bytef *>(head.data()),
                  .avail_out = static_cast<uInt>(head.size())};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  int status = inflate(&stream, Z_SYNC_FLUSH);
  inflateEnd(&stream);
  expect(status == Z_OK || status == Z_STREAM_END, member.name, "the compressed bytes at offset ",
         member.offset, " are damaged");
  return head.substr(0, stream.total_out);
}

SharedFile Npz::contentsOf(const SharedFile &file, const Member &member) {
  std::string where = concat(member.name, ", at offset ", member.offset);
  SharedFile contents = file;
  if (member.isDeflated) {
    Buffer<char> inflated(member.bytes);
    Buffer<char> stored = file->read(member.offset, member.storedBytes);
    if (const char *fault = decode(Codec::Deflate, textOf(stored), inflated))
      refuse(where, fault);
    contents = memoryFile(member.name, std::move(inflated));
  }
  expect(crc32Of(*contents, member.isDeflated ? 0 : member.offset, member.bytes) == member.crc,
         where, "its checksum does not match");
  return contents;
}

SharedSource Npz::open(const std::string &key) const {
  const Member &member = find(key);
  DenseLayout layout = parseNpyHeader(headOf(member), member.name);
  checkExtent(layout, member.bytes, member.name);
  layout.offset += member.isDeflated ? 0 : member.offset;
  auto make = [file = file, member] { return contentsOf(file, member); };
  // No read would check a damaged header that claims nothing.
  if (std::ranges::count(layout.shape, 0))
    make();
  return denseSource(layout, file, member.name, make);
}

std::string Npz::readWord(const std::string &key) const {
  const Member &member = find(key);
  expect(member.bytes <= kLongestNpyHeader, member.name, "it should be one short string");
  contentsOf(file, member);
  std::string word = headOf(member);
  word.erase(0, word.rfind('\n') + 1);
  std::erase(word, '\0');
  return word;
}

} // namespace gnnc::runtime::io
