// The readers, writers and codecs are in libgnnc_io, which the runtime opens when a file is first
// used. So a program that only runs artifacts does not need it.

#ifndef GNNC_RUNTIME_IO_INTERFACE_H
#define GNNC_RUNTIME_IO_INTERFACE_H

#include "io/arrays/Zarr.h"
#include "io/graphs/GraphFile.h"

namespace gnnc::runtime::io {

/// The work behind gnnc/io.h. Arrays to write have been checked, and are contiguous.
struct Interface {
  SharedSource (*openArray)(const std::string &path, const char *member,
                            const gnnc_table_options_t &options);
  GraphFile (*openGraph)(const std::string &path, const char *encoding,
                         const gnnc_graph_file_options_t &options);
  gnnc_dtype_t (*naturalType)(const Source &source);
  void (*checkRows)(const Source &source, int64_t rows, const gnnc_read_options_t &options);
  /// On a GPU it follows the work that `stream` holds now.
  gnnc_read_report_t (*load)(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                             int device, void *stream, const gnnc_read_options_t &options);
  void (*writeNpy)(const std::string &path, const gnnc_tensor_t &array);
  void (*writeZarr)(const std::string &path, const gnnc_tensor_t &array,
                    const gnnc_write_options_t &options);
  /// There is an array for each member of the group.
  void (*writeGraph)(const std::string &path, const zarr::GroupMetadata &group,
                     std::span<const gnnc_tensor_t> arrays, const gnnc_write_options_t &options);
};

/// Throws if libgnnc_io is not installed.
const Interface &library();

} // namespace gnnc::runtime::io

/// The one export of libgnnc_io.
extern "C" GNNC_API const gnnc::runtime::io::Interface *gnnc_private_io();

#endif
