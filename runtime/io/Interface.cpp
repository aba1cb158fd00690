#include "io/Interface.h"

#include "base/Tensor.h"
#include "io/arrays/Npy.h"
#include "io/arrays/Open.h"
#include "io/arrays/Vectors.h"
#include "io/gpu/CudaDevice.h"
#include "io/text/Text.h"

namespace gnnc::runtime::io {

static void checkRows(const Source &source, int64_t rows, const gnnc_read_options_t &options) {
  checkTiles(source, rowsOf(source, options.first_row, rows), options.fill_absent);
}

/// Under one of these names the data would mislead, and may replace a file that was meant as input.
static std::string pathToWrite(const std::string &path) {
  std::string name = lowered(path);
  for (const char *suffix :
       {".npz", ".mtx", ".txt", ".csv", ".tsv", ".gz", ".bz2", ".xz", ".zip", ".pt", ".h5"})
    require(!name.ends_with(suffix) && !hasVectorSuffix(name), "cannot write ", path,
            ": gnnc writes only .npy files and Zarr folders");
  return path;
}

static void writeNpy(const std::string &path, const gnnc_tensor_t &array) {
  std::string_view elements(static_cast<const char *>(array.data), spannedBytes(array));
  replaceFile(pathToWrite(path), std::array<std::string_view, 2>{printNpyHeader(array), elements});
}

static void writeZarr(const std::string &path, const gnnc_tensor_t &array,
                      const gnnc_write_options_t &options) {
  zarr::Writer writer(pathToWrite(path), options, spannedBytes(array));
  writer.write("", array);
  writer.commit();
}

static void writeGraph(const std::string &path, const zarr::GroupMetadata &group,
                       std::span<const gnnc_tensor_t> arrays, const gnnc_write_options_t &options) {
  int64_t bytes = 0;
  for (const gnnc_tensor_t &array : arrays)
    bytes += spannedBytes(array);
  zarr::Writer writer(pathToWrite(path), options, bytes);
  for (size_t at = 0; at < arrays.size(); ++at)
    writer.write(group.members[at], arrays[at]);
  writer.write(group);
  writer.commit();
}

const Interface &library() {
  static constexpr Interface kInterface{
      .openArray = openArray,
      .openGraph = openGraph,
      .naturalType = [](const Source &source) { return source.naturalType(); },
      .checkRows = checkRows,
      .load = load,
      .writeNpy = writeNpy,
      .writeZarr = writeZarr,
      .writeGraph = writeGraph};
  return kInterface;
}

} // namespace gnnc::runtime::io

const gnnc::runtime::io::Interface *gnnc_private_io() { return &gnnc::runtime::io::library(); }
