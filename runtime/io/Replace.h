// Writes so that readers see the old data or all of the new, and a failure leaves the old.

#ifndef GNNC_RUNTIME_IO_REPLACE_H
#define GNNC_RUNTIME_IO_REPLACE_H

#include <filesystem>
#include <span>
#include <string>

namespace gnnc::runtime::io {

using Parts = std::span<const std::string_view>;

void replaceFile(const std::string &path, Parts contents);

/// Whether the process may write a file of this size. Trying would raise SIGXFSZ.
bool isWithinFileLimit(size_t bytes);

/// A hidden folder beside `path`, which takes its place on `commit`, and is removed otherwise.
class NewFolder {
public:
  explicit NewFolder(std::string path);
  NewFolder(const NewFolder &) = delete;
  NewFolder &operator=(const NewFolder &) = delete;
  ~NewFolder();

  /// Makes the folders that `relative` is in.
  void write(const std::string &relative, Parts contents) const;
  void commit();

private:
  std::string path;
  std::filesystem::path target, temporary;
};

} // namespace gnnc::runtime::io

#endif
