#include "io/Replace.h"

#include "io/Storage.h"

#include <algorithm>
#include <cstdio>
#include <fcntl.h>
#include <random>
#include <unistd.h>

namespace gnnc::runtime::io {

namespace fs = std::filesystem;

/// Errors name `shown`. A new file has reached the disk when this returns.
static void writeFile(const fs::path &path, bool isNew, Parts contents, const std::string &shown) {
  size_t total = 0;
  for (std::string_view part : contents)
    total += part.size();
  if (isNew && !isWithinFileLimit(total))
    failOn("write", shown, EFBIG);
  std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path.c_str(), isNew ? "wbxe" : "wbe"),
                                              std::fclose);
  auto put = [&](std::string_view part) {
    return part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1;
  };
  if (!file || !std::ranges::all_of(contents, put) || std::fflush(file.get()) != 0 ||
      (isNew && fsync(fileno(file.get())) != 0))
    failOn("write", shown, errno);
}

/// Where `path` leads, through any links.
static fs::path targetOf(const std::string &path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error)
    failOn("write", path, error.value());
  return target.has_filename() ? target : target.parent_path();
}

static void checkWriting(int error, const std::string &path) {
  if (error != 0)
    failOn("write", path, error);
}

void replaceFile(const std::string &path, Parts contents) {
  std::error_code error;
  // A pipe or a device is written to, not replaced.
  if (fs::exists(path, error) && !fs::is_regular_file(path, error))
    return writeFile(path, /*isNew=*/false, contents, path);

  Draft draft(targetOf(path));
  checkWriting(draft.error(), path);
  writeFile(draft.path(), /*isNew=*/true, contents, path);
  draft.copyPermissions();
  checkWriting(draft.commit(), path);
}

NewFolder::NewFolder(std::string given)
    : path(std::move(given)), target(targetOf(path)), draft(target) {
  checkWriting(draft.error(), path);
  if (mkdir(draft.path().c_str(), ACCESSPERMS) != 0)
    failOn("write", path, errno);
  draft.copyPermissions();
}

void NewFolder::write(const std::string &relative, Parts contents) const {
  fs::path file = fs::path(draft.path()) / relative;
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error)
    failOn("write", path, error.value());
  writeFile(file, /*isNew=*/true, contents, path);
}

/// Some file systems cannot, which is no reason to fail.
static void flushFolder(const fs::path &folder) {
  if (int opened = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); opened >= 0) {
    fsync(opened);
    close(opened);
  }
}

void NewFolder::commit() {
  fs::path temporary = draft.path();
  for (const fs::directory_entry &entry : fs::recursive_directory_iterator(temporary))
    if (entry.is_directory())
      flushFolder(entry);
  flushFolder(temporary);

  // Either way `temporary` is then the old folder, or nothing.
  if (std::rename(temporary.c_str(), target.c_str()) != 0 &&
      ((errno != ENOTEMPTY && errno != EEXIST) ||
       renameat2(AT_FDCWD, temporary.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) != 0)) {
    if (errno != EINVAL && errno != ENOSYS)
      failOn("write", path, errno);
    // This file system cannot exchange two folders, so the old one steps aside for a moment.
    fs::path aside = concat(target.string(), ".old-", std::random_device()());
    if (std::rename(target.c_str(), aside.c_str()) != 0)
      failOn("write", path, errno);
    if (std::rename(temporary.c_str(), target.c_str()) != 0) {
      int cause = errno;
      std::rename(aside.c_str(), target.c_str());
      failOn("write", path, cause);
    }
    // Until now it was the only copy, and so could not lie where drafts are cleared away.
    if (std::error_code ignored; std::rename(aside.c_str(), temporary.c_str()) != 0)
      fs::remove_all(aside, ignored);
  }
  flushFolder(target.parent_path());
}

} // namespace gnnc::runtime::io
