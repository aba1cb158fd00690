#include "io/Storage.h"

#include "cpu/Threads.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace gnnc::runtime::io {

void failOn(const char *action, const std::string &path, int cause) {
  throw Error(GNNC_SYSTEM_ERROR,
              concat("cannot ", action, " ", path, ": ", std::generic_category().message(cause)),
              cause);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 60;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' && c != '\t'; }, '?');
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

void File::checkRange(uint64_t offset, uint64_t bytes) const {
  expect(offset <= size && bytes <= size - offset, name, "it is truncated or damaged: ", bytes,
         " bytes are wanted at offset ", offset, ", but it has only ", size);
}

void File::read(uint64_t offset, std::span<char> to) const {
  checkRange(offset, to.size());
  while (!to.empty()) {
    size_t count = readSome(offset, to);
    expect(count > 0, name, "it ended at offset ", offset, ", but had ", size,
           " bytes when it was opened");
    offset += count;
    to = to.subspan(count);
  }
}

Buffer<char> File::read(uint64_t offset, uint64_t bytes) const {
  constexpr uint64_t kPart = 4 << 20;
  checkRange(offset, bytes);
  Buffer<char> contents(bytes);
  parallelForChecked(static_cast<int64_t>((bytes + kPart - 1) / kPart), [&](uint64_t part) {
    uint64_t start = part * kPart;
    read(offset + start, std::span(contents).subspan(start, std::min(kPart, bytes - start)));
  });
  return contents;
}

std::string File::head(size_t bytes) const {
  std::string start(std::min(bytes, size), '\0');
  read(0, start);
  return start;
}

namespace {

struct Descriptor {
  explicit Descriptor(int number) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }

  struct stat status(const std::string &name) const {
    struct stat found{};
    if (number < 0 || fstat(number, &found) != 0)
      failOn("read", name, errno);
    return found;
  }

  int number;
};

class DiskFile : public File {
public:
  DiskFile(std::string name, Descriptor opened, uint64_t size)
      : File(std::move(name), size), opened(std::move(opened)) {}

  size_t readSome(uint64_t offset, std::span<char> to) const override {
    ssize_t count = TEMP_FAILURE_RETRY(pread(opened.number, to.data(), to.size(), offset));
    if (int cause = errno; count < 0)
      failOn("read", concat(name, " at offset ", offset), cause);
    return count;
  }
  int descriptor() const override { return opened.number; }
  Version version() const override {
    struct stat now = opened.status(name);
    return {static_cast<int64_t>(now.st_ino), now.st_size, now.st_mtim.tv_sec, now.st_mtim.tv_nsec};
  }

private:
  Descriptor opened;
};

class MemoryFile : public File {
public:
  MemoryFile(std::string name, std::string_view bytes, std::shared_ptr<const void> owner)
      : File(std::move(name), bytes.size()), bytes(bytes), owner(std::move(owner)) {}

  size_t readSome(uint64_t offset, std::span<char> to) const override {
    return bytes.copy(to.data(), to.size(), offset);
  }

private:
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// Finds its files through one descriptor, so that a writer which replaces the folder cannot make a
/// reader mix the old with the new.
class DiskFolder : public Folder {
public:
  DiskFolder(std::string name, Descriptor opened)
      : Folder(std::move(name)), opened(std::move(opened)) {}

  SharedFile file(const std::string &path) const override {
    std::string full = name + "/" + path;
    Descriptor found = find(path, O_NONBLOCK);
    if (found.number < 0)
      return nullptr;
    struct stat status = found.status(full);
    expect(S_ISREG(status.st_mode), full, "it is not a regular file");
    return std::make_shared<DiskFile>(full, std::move(found), status.st_size);
  }

  SharedFolder folder(const std::string &path) const override {
    Descriptor found = find(path, O_DIRECTORY);
    return found.number < 0 ? nullptr
                            : std::make_shared<DiskFolder>(name + "/" + path, std::move(found));
  }

  std::vector<std::string> entries() const override {
    std::vector<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator(absolute))
      names.push_back(entry.path().filename());
    std::ranges::sort(names);
    return names;
  }

private:
  Descriptor find(const std::string &path, int flags) const {
    Descriptor found(openat(opened.number, path.c_str(), O_RDONLY | O_CLOEXEC | flags));
    if (found.number >= 0)
      return found;
    if (int cause = errno; cause != ENOENT && cause != ENOTDIR)
      failOn("read", name + "/" + path, cause);
    struct stat now{};
    expect(stat(absolute.c_str(), &now) == 0 && now.st_ino == opened.status(name).st_ino, name,
           "it has been replaced since it was opened");
    return found;
  }

  Descriptor opened;
  std::filesystem::path absolute = std::filesystem::absolute(name);
};

} // namespace

SharedFile memoryFile(std::string name, std::string_view bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryFile>(std::move(name), bytes, std::move(owner));
}

SharedFile openFile(const std::string &path) {
  Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = opened.status(path);
  if (S_ISREG(status.st_mode))
    return std::make_shared<DiskFile>(path, std::move(opened), status.st_size);
  if (S_ISDIR(status.st_mode))
    failOn("read", path, EISDIR);
  // A device may never end.
  expect(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode), path,
         "it is neither a file nor a pipe");

  std::string contents;
  std::array<char, 65536> block{};
  while (ssize_t count = TEMP_FAILURE_RETRY(::read(opened.number, block.data(), block.size()))) {
    if (count < 0)
      failOn("read", path, errno);
    contents.append(block.data(), count);
  }
  return memoryFile(path, std::move(contents));
}

SharedFolder openFolder(const std::string &path) {
  Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY));
  std::string name = path.substr(0, path.find_last_not_of('/') + 1);
  return opened.number < 0
             ? nullptr
             : std::make_shared<DiskFolder>(name.empty() ? path : name, std::move(opened));
}

} // namespace gnnc::runtime::io
