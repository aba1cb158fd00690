// NumPy's .npz format: a ZIP archive of .npy files.

#ifndef GNNC_RUNTIME_IO_ARRAYS_NPZ_H
#define GNNC_RUNTIME_IO_ARRAYS_NPZ_H

#include "io/Source.h"

#include <map>

namespace gnnc::runtime::io {

class Npz {
public:
  explicit Npz(SharedFile file);
  static bool begins(std::string_view head);

  const std::string &name() const { return file->name; }
  /// Without their suffix.
  std::vector<std::string> names() const;
  bool has(const std::string &member) const { return members.contains(member); }

  /// Its CRC-32 is checked, and it is inflated, when its elements are first wanted.
  SharedSource open(const std::string &member) const;
  /// The ASCII of a member that holds one short string.
  std::string readWord(const std::string &member) const;

private:
  struct Member {
    std::string name;
    /// Of its stored bytes.
    uint64_t offset, storedBytes, bytes;
    uint32_t crc;
    bool isDeflated;
  };

  const Member &find(const std::string &member) const;
  std::string headOf(const Member &member) const;
  static SharedFile contentsOf(const SharedFile &file, const Member &member);

  SharedFile file;
  std::map<std::string, Member> members;
};

} // namespace gnnc::runtime::io

#endif
