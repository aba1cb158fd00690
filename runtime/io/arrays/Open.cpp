#include "io/arrays/Open.h"

#include "io/Unpack.h"
#include "io/arrays/Npy.h"
#include "io/arrays/Npz.h"
#include "io/arrays/Table.h"
#include "io/arrays/Vectors.h"
#include "io/arrays/Zarr.h"

#include <algorithm>

namespace gnnc::runtime::io {

static std::string chooseMember(const std::vector<std::string> &names, const char *member,
                                std::string_view name) {
  constexpr size_t kMostListed = 20;
  if (member ? std::ranges::count(names, member) : names.size() == 1)
    return member ? member : names[0];
  expect(!names.empty(), name, "it holds no arrays");
  std::string listed;
  for (size_t at = 0; at < std::min(names.size(), kMostListed); ++at)
    listed += (at ? ", " : "") + excerpt(names[at]);
  refuse(name, member ? "it has no array named " + excerpt(member) : "it holds several arrays",
         "; name one of ", listed, names.size() > kMostListed ? " and others" : "");
}

static void checkNoTableOptions(const gnnc_table_options_t &options, std::string_view name) {
  require(options.header == GNNC_AUTO && options.num_columns == 0, name,
          " is not a table in text, so it has no header or columns");
}

SharedSource openArray(SharedFile file, const char *member, const gnnc_table_options_t &options) {
  // Vectors have no magic number, and may begin with another format's.
  if (!hasVectorSuffix(file->name) && !file->head(16).starts_with(kNpyMagic)) {
    Contents contents = unpack(file);
    if (contents.folder) {
      checkNoTableOptions(options, file->name);
      return openArray(contents.folder, member);
    }
    file = contents.file;
  }
  std::string head = file->head(16);
  bool isNpy = head.starts_with(kNpyMagic), isVectors = hasVectorSuffix(file->name);
  if (!isNpy && !isVectors && !isZip(head))
    return openTable(*file, member, options);
  checkNoTableOptions(options, file->name);
  if (!isNpy && !isVectors) {
    Npz archive(file);
    return archive.open(chooseMember(archive.names(), member, file->name));
  }
  require(!member, file->name, " holds one array, which has no name");
  return isNpy ? openNpy(file) : openVectors(file);
}

SharedSource openArray(const SharedFolder &folder, const char *member) {
  zarr::Metadata metadata = zarr::readMetadata(*folder);
  if (auto *array = std::get_if<zarr::ArrayMetadata>(&metadata)) {
    require(!member, folder->name, " holds one array, which has no name");
    return zarr::openArray(folder, *array);
  }
  if (SharedSource source = member ? zarr::openMember(*folder, member) : nullptr)
    return source;
  std::vector<std::string> names = folder->entries();
  std::erase_if(names, [&](const std::string &entry) {
    return entry.starts_with(".") || !folder->folder(entry);
  });
  SharedSource source = zarr::openMember(*folder, chooseMember(names, member, folder->name));
  expect(source != nullptr, folder->name, "it has changed since it was opened");
  return source;
}

SharedSource openArray(const std::string &path, const char *member,
                       const gnnc_table_options_t &options) {
  SharedFolder folder = openFolder(path);
  if (!folder)
    return openArray(openFile(path), member, options);
  checkNoTableOptions(options, path);
  return openArray(folder, member);
}

} // namespace gnnc::runtime::io
