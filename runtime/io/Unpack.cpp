#include "io/Unpack.h"

#include "cpu/Threads.h"
#include "io/Zip.h"
#include "io/arrays/ZarrMetadata.h"

#include <algorithm>
#include <archive.h>
#include <archive_entry.h>
#include <optional>

namespace gnnc::runtime::io {
namespace {

/// libarchive's reader of one file.
class ArchiveReader {
public:
  ArchiveReader(const File &file, std::initializer_list<int (*)(archive *)> supported)
      : file(file) {
    if (!handle)
      throw std::bad_alloc();
    for (auto support : supported)
      support(handle.get());
    status = archive_read_open(handle.get(), this, nullptr, readBlock, nullptr);
    if (failure)
      std::rethrow_exception(failure);
  }

  /// Whether a format that it supports, or compression, was recognised.
  bool isOpen() const { return status == ARCHIVE_OK; }
  bool isCompressed() const { return archive_filter_code(handle.get(), 0) > ARCHIVE_FILTER_NONE; }

  /// The path of the next file.
  std::optional<std::string> next() {
    check(status);
    for (archive_entry *entry = nullptr;
         check(archive_read_next_header(handle.get(), &entry)) != ARCHIVE_EOF;)
      if (const char *path = archive_entry_pathname(entry);
          path && archive_entry_filetype(entry) == AE_IFREG)
        return path;
    return std::nullopt;
  }

  SharedFile read(std::string name) {
    constexpr size_t kStep = 1 << 20;
    Buffer<char> bytes;
    for (size_t count = kStep; count > 0; bytes.resize(bytes.size() - kStep + count)) {
      stopIfAsked();
      bytes.resize(bytes.size() + kStep);
      count = check(archive_read_data(handle.get(), &bytes[bytes.size() - kStep], kStep));
      expect(count <= kStep, file.name, "it is damaged");
    }
    return memoryFile(std::move(name), std::move(bytes));
  }

private:
  /// No exception may pass through libarchive.
  static la_ssize_t readBlock(archive *, void *reader, const void **start) {
    auto &self = *static_cast<ArchiveReader *>(reader);
    try {
      self.block =
          self.file.read(self.offset, std::min<uint64_t>(1 << 16, self.file.size - self.offset));
    } catch (...) {
      self.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
    self.offset += self.block.size();
    *start = self.block.data();
    return std::ssize(self.block);
  }

  la_ssize_t check(la_ssize_t result) const {
    if (failure)
      std::rethrow_exception(failure);
    const char *why = archive_error_string(handle.get());
    expect(result >= ARCHIVE_OK || result == ARCHIVE_WARN, file.name,
           "it is truncated or damaged, before offset ", offset, ": ", why ? why : "bad data");
    return result;
  }

  const File &file;
  uint64_t offset = 0;
  Buffer<char> block;
  std::exception_ptr failure;
  std::unique_ptr<archive, int (*)(archive *)> handle{archive_read_new(), archive_read_free};
  int status = ARCHIVE_OK;
};

std::string_view lastPartOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string chooseFile(std::vector<std::string> paths, std::string_view name) {
  std::erase_if(paths, [](std::string_view path) {
    std::string_view last = lastPartOf(path);
    return last.empty() || last.starts_with('.') || last.starts_with("README") ||
           last.starts_with("LICENSE");
  });
  // KONECT packs its edges, as out.*, with files that describe them.
  auto isEdges = [](std::string_view path) { return lastPartOf(path).starts_with("out."); };
  if (std::ranges::count_if(paths, isEdges) == 1)
    return *std::ranges::find_if(paths, isEdges);
  expect(!paths.empty(), name, "it is an archive that holds no data");
  expect(paths.size() == 1, name, "it holds ", paths.size(), " files, such as ", excerpt(paths[0]),
         " and ", excerpt(paths.back()), "; unpack the one that you want");
  return paths[0];
}

/// Both are null if NumPy or torch wrote it.
Contents unzip(const SharedFile &file) {
  std::vector<ZipMember> members = readZipDirectory(*file);
  std::vector<std::string> paths(members.size());
  std::ranges::transform(members, paths.begin(), &ZipMember::name);
  if (paths.empty() || std::ranges::any_of(paths, [](std::string_view path) {
        return path.ends_with(".npy") || path.ends_with(".pkl");
      }))
    return {};
  SharedFolder root = zipFolder(file, members);
  expect(!root->folder("xl") && !root->file("content.xml"), file->name,
         "it is a spreadsheet, which gnnc does not read; save it as CSV");
  if (zarr::isStore(*root))
    return {.folder = root};
  std::vector<std::string> top = root->entries();
  std::erase(top, "__MACOSX");
  if (SharedFolder only = top.size() == 1 ? root->folder(top[0]) : nullptr;
      only && zarr::isStore(*only))
    return {.folder = only};
  return {root->file(chooseFile(paths, file->name))};
}

/// Null unless it is a tar archive.
SharedFile untar(const File &file) {
  constexpr size_t kMagicAt = 257;
  // libarchive would also take any file that begins with zeros.
  if (file.head(kMagicAt + 5).find("ustar", kMagicAt) != kMagicAt ||
      file.head(512).find('\0') == std::string::npos)
    return nullptr;
  std::vector<std::string> paths;
  ArchiveReader listing(file, {archive_read_support_format_tar});
  while (std::optional<std::string> path = listing.next())
    paths.push_back(*path);
  std::string chosen = chooseFile(paths, file.name);
  ArchiveReader reader(file, {archive_read_support_format_tar});
  for (std::optional<std::string> path; path != chosen;)
    expect((path = reader.next()).has_value(), file.name, "it has changed since it was opened");
  return reader.read(file.name + "/" + chosen);
}

/// Null unless it is compressed.
SharedFile decompress(const File &file) {
  // libarchive does not verify gzip's checksum.
  if (isGzip(file.head(2)))
    return memoryFile(file.name, gunzip(textOf(file.read(0, file.size)), file.name));
  ArchiveReader reader(file, {archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                              archive_read_support_filter_zstd, archive_read_support_format_raw,
                              archive_read_support_format_empty});
  if (reader.isOpen() && !reader.isCompressed())
    return nullptr;
  return reader.next() ? reader.read(file.name) : memoryFile(file.name, std::string());
}

} // namespace

Contents unpack(SharedFile file) {
  constexpr int kMostLayers = 4;
  for (int layer = 0; layer <= kMostLayers; ++layer) {
    Contents inner = isZip(file->head(4)) ? unzip(file) : Contents{decompress(*file)};
    if (inner.folder)
      return inner;
    if (!inner.file && !(inner.file = untar(*file)))
      return {file};
    file = inner.file;
  }
  refuse(file->name, "it is packed more than ", kMostLayers, " times");
}

} // namespace gnnc::runtime::io
