#include "io/arrays/Open.h"

#include "io/arrays/Npy.h"
#include "io/arrays/Npz.h"
#include "io/arrays/Vectors.h"
#include "io/arrays/Zarr.h"

#include <algorithm>

namespace gnnc::runtime::io {

void refuseForeign(std::string_view head, std::string_view name) {
  expect(!(head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5), name,
         "it is a pickle, which gnnc never loads");
  constexpr std::array<std::pair<std::string_view, const char *>, 6> kForeign = {
      {{"\x89HDF", "HDF5"},
       {"PAR1\x15", "Parquet"},
       {"MATLAB 5", "MATLAB"},
       {"BZh91AY", "bzip2"},
       {"\xfd\x37zXZ", "xz"},
       {"\x28\xb5\x2f\xfd", "zstd"}}};
  for (auto [magic, format] : kForeign)
    expect(!head.starts_with(magic), name, "it is a ", format,
           " file, which gnnc does not read; unpack or convert it");
}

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

SharedSource openArray(const SharedFile &file, const char *member) {
  std::string head = file->head(16);
  bool isNpy = head.starts_with(kNpyMagic);
  if (Npz::begins(head) && !hasVectorSuffix(file->name)) {
    Npz archive(file);
    return archive.open(chooseMember(archive.names(), member, file->name));
  }
  if (SharedSource source = isNpy ? openNpy(file) : openVectors(file)) {
    require(!member, file->name, " holds one array, which has no name");
    return source;
  }
  refuseForeign(head, file->name);
  expect(!head.empty(), file->name, "it is empty");
  refuse(file->name, "it is not an array that gnnc reads: .npy, .npz, Zarr v3, or by its suffix "
                     "fvecs, ivecs, bvecs, fbin, f16bin, ibin, u8bin or i8bin");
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

SharedSource openArray(const std::string &path, const char *member) {
  SharedFolder folder = openFolder(path);
  return folder ? openArray(folder, member) : openArray(openFile(path), member);
}

} // namespace gnnc::runtime::io
