#include "io/arrays/Npz.h"

#include "io/arrays/Npy.h"

#include <algorithm>
#include <zlib.h>

namespace gnnc::runtime::io {

Npz::Npz(SharedFile given) : file(std::move(given)) {
  for (const ZipMember &entry : readZipDirectory(*file)) {
    expect(!entry.name.ends_with(".pkl"), file->name,
           "it holds a pickle, as torch.save writes, and gnnc never loads those");
    if (!entry.name.ends_with(".npy")) {
      findZipData(*file, entry); // which refuses a name that is damaged
      continue;
    }
    std::string key = entry.name.substr(0, entry.name.size() - 4);
    ZipData member(*file, entry, concat(file->name, ", member ", excerpt(key)));
    expect(members.emplace(key, member).second, member.name, "the archive has two of that name");
  }
}

std::vector<std::string> Npz::names() const {
  std::vector<std::string> keys;
  keys.reserve(members.size());
  for (const auto &[key, _] : members)
    keys.push_back(key);
  return keys;
}

const ZipData &Npz::find(const std::string &member) const {
  expect(has(member), name(), "it has no array named ", excerpt(member));
  return members.at(member);
}

std::string Npz::headOf(const ZipData &member) const {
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

SharedSource Npz::open(const std::string &key) const {
  const ZipData &member = find(key);
  DenseLayout layout = parseNpyHeader(headOf(member), member.name);
  checkExtent(layout, member.bytes, member.name);
  layout.offset += member.isDeflated ? 0 : member.offset;
  auto make = [file = file, member] { return member.contents(file); };
  // No read would check a damaged header that claims nothing.
  if (std::ranges::count(layout.shape, 0))
    make();
  return denseSource(layout, file, member.name, make);
}

std::string Npz::readWord(const std::string &key) const {
  const ZipData &member = find(key);
  expect(member.bytes <= kLongestNpyHeader, member.name, "it should be one short string");
  member.contents(file);
  std::string word = headOf(member);
  word.erase(0, word.rfind('\n') + 1);
  std::erase(word, '\0');
  return word;
}

} // namespace gnnc::runtime::io
