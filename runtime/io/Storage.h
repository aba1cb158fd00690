// Where stored bytes come from. Tests put faults behind these interfaces.

#ifndef GNNC_RUNTIME_IO_STORAGE_H
#define GNNC_RUNTIME_IO_STORAGE_H

#include "base/Error.h"
#include "cpu/LargePages.h"

#include <array>
#include <memory>
#include <span>
#include <vector>

namespace gnnc::runtime::io {

/// Refuses the file, or the part of one, that `where` names.
template <typename... Parts>
[[noreturn]] void refuse(std::string_view where, const Parts &...parts) {
  fail(GNNC_INVALID_FILE, where, ": ", parts...);
}

template <typename... Parts>
void expect(bool condition, std::string_view where, const Parts &...parts) {
  if (!condition)
    refuse(where, parts...);
}

[[noreturn]] void failOn(const char *action, const std::string &path, int cause);

/// The start of a file's text, fit for a message.
std::string excerpt(std::string_view text);

/// Leaves new elements unwritten, so that a size which is only claimed takes no memory.
template <typename T>
struct Unwritten : std::allocator<T> {
  T *allocate(size_t count) {
    T *memory = std::allocator<T>::allocate(count);
    adviseLargePages(memory, count * sizeof(T));
    return memory;
  }
  void construct(T *) {}
};

template <typename T>
using Buffer = std::vector<T, Unwritten<T>>;

inline std::string_view textOf(std::span<const char> bytes) { return {bytes.data(), bytes.size()}; }

class File {
public:
  /// Changes when a file is replaced or edited.
  using Version = std::array<int64_t, 4>;

  File(std::string name, uint64_t size) : name(std::move(name)), size(size) {}
  virtual ~File() = default;

  /// Any number of the bytes, and none only at the end.
  virtual size_t readSome(uint64_t offset, std::span<char> to) const = 0;
  /// Negative unless the bytes are those of a file on disk.
  virtual int descriptor() const { return -1; }
  /// As it is now.
  virtual Version version() const { return {}; }

  /// Refuses it if it has been written to since it had this version.
  void checkUnchanged(Version known) const {
    expect(version() == known, name, "it has changed since it was opened");
  }

  /// All of the bytes, or an error.
  void read(uint64_t offset, std::span<char> to) const;
  Buffer<char> read(uint64_t offset, uint64_t bytes) const;
  /// As many of its first bytes as there are.
  std::string head(size_t bytes) const;
  void checkRange(uint64_t offset, uint64_t bytes) const;

  const std::string name;
  const uint64_t size;
};

using SharedFile = std::shared_ptr<const File>;

class Folder {
public:
  explicit Folder(std::string name) : name(std::move(name)) {}
  virtual ~Folder() = default;

  /// These give null if there is none.
  virtual SharedFile file(const std::string &path) const = 0;
  virtual std::shared_ptr<const Folder> folder(const std::string &path) const = 0;
  virtual std::vector<std::string> entries() const = 0;

  const std::string name;
};

using SharedFolder = std::shared_ptr<const Folder>;

/// A pipe is read to its end.
SharedFile openFile(const std::string &path);
/// Null if `path` is something else.
SharedFolder openFolder(const std::string &path);

SharedFile memoryFile(std::string name, std::string_view bytes, std::shared_ptr<const void> owner);

template <typename Container>
SharedFile memoryFile(std::string name, Container elements) {
  auto owner = std::make_shared<Container>(std::move(elements));
  return memoryFile(
      std::move(name),
      {reinterpret_cast<const char *>(owner->data()), owner->size() * sizeof *owner->data()},
      owner);
}

} // namespace gnnc::runtime::io

#endif
