// Writes so that readers see the old data or all of the new, and a failure leaves the old.

#ifndef GNNC_RUNTIME_IO_REPLACE_H
#define GNNC_RUNTIME_IO_REPLACE_H

#include "base/Draft.h"

#include <span>
#include <string>

namespace gnnc::runtime::io {

using Parts = std::span<const std::string_view>;

void replaceFile(const std::string &path, Parts contents);

/// A hidden folder, which takes the place of `path` on `commit`, and is removed otherwise.
class NewFolder {
public:
  explicit NewFolder(std::string path);

  /// Makes the folders that `relative` is in.
  void write(const std::string &relative, Parts contents) const;
  void commit();

private:
  std::string path;
  std::filesystem::path target;
  Draft draft;
};

} // namespace gnnc::runtime::io

#endif
