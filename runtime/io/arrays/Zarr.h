// Arrays in Zarr, with or without shards.

#ifndef GNNC_RUNTIME_IO_ARRAYS_ZARR_H
#define GNNC_RUNTIME_IO_ARRAYS_ZARR_H

#include "gnnc/io.h"
#include "io/Replace.h"
#include "io/arrays/ZarrMetadata.h"

namespace gnnc::runtime::io::zarr {

/// An entry of a shard's index. It is all ones for a tile that is absent.
struct Extent {
  uint64_t offset = UINT64_MAX, bytes = UINT64_MAX;
  bool operator==(const Extent &) const = default;
};

SharedSource openArray(SharedFolder folder, ArrayMetadata metadata);
/// Null if the group has nothing of that name.
SharedSource openMember(const Folder &group, const std::string &member,
                        bool mustBeComplete = false);

/// Makes a store that takes the place of the one at `path` when all of it has been written.
class Writer {
public:
  /// `totalBytes` is that of all the arrays, for telling progress.
  Writer(const std::string &path, const gnnc_write_options_t &options, int64_t totalBytes);

  /// The member "" is the store itself.
  void write(const std::string &member, const gnnc_tensor_t &array);
  void write(const GroupMetadata &group);
  void commit();

private:
  void writeChunk(const std::string &prefix, const ArrayMetadata &metadata, const Point &chunk,
                  const gnnc_tensor_t &array);

  std::string path;
  gnnc_write_options_t options;
  NewFolder folder;
  int64_t totalBytes, doneBytes = 0;
};

/// The arrays of a stored graph.
constexpr std::array<const char *, 6> kGraphMembers = {"offsets",     "indices",  "map_csc_to_coo",
                                                       "edge_weight", "node_ids", "node_names"};

} // namespace gnnc::runtime::io::zarr

#endif
