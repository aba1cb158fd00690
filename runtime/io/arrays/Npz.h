// NumPy's .npz format: a ZIP archive of .npy files.

#ifndef GNNC_RUNTIME_IO_ARRAYS_NPZ_H
#define GNNC_RUNTIME_IO_ARRAYS_NPZ_H

#include "io/Source.h"
#include "io/Zip.h"

#include <map>

namespace gnnc::runtime::io {

class Npz {
public:
  explicit Npz(SharedFile file);

  const std::string &name() const { return file->name; }
  /// Without their suffix.
  std::vector<std::string> names() const;
  bool has(const std::string &member) const { return members.contains(member); }

  /// Its CRC-32 is checked, and it is inflated, when its elements are first wanted.
  SharedSource open(const std::string &member) const;
  /// The ASCII of a member that holds one short string.
  std::string readWord(const std::string &member) const;

private:
  const ZipData &find(const std::string &member) const;
  std::string headOf(const ZipData &member) const;

  SharedFile file;
  std::map<std::string, ZipData> members;
};

} // namespace gnnc::runtime::io

#endif
