// Where every atomic write of gnnc puts its new data, until a rename puts them in place. The
// compiler's tools and the Python module use it too, so it is all inline, and throws nothing.
//
// Drafts lie in a hidden folder beside their targets, which exists only while it holds any. So
// finding those of killed writers never takes a listing of the targets' own, perhaps huge, folder.
// A draft is a folder NAME, and its writer holds a lock on the file NAME.lock, which the system
// releases when the writer dies.

#ifndef GNNC_RUNTIME_BASE_DRAFT_H
#define GNNC_RUNTIME_BASE_DRAFT_H

#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <dirent.h>
#include <fcntl.h>
#include <filesystem>
#include <string>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <tuple>
#include <unistd.h>

namespace gnnc::runtime::io {

/// Calls `visit` with each name in a folder that is not hidden.
template <typename Visit>
void forEachName(const std::string &folder, Visit visit) {
  if (DIR *listing = opendir(folder.c_str())) {
    while (const dirent *entry = readdir(listing))
      if (entry->d_name[0] != '.')
        visit(std::string(entry->d_name));
    closedir(listing);
  }
}

/// Whether the process may write a file of this size. Trying would raise SIGXFSZ.
inline bool isWithinFileLimit(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

class Draft {
public:
  /// `target` must not be a link. This also removes the drafts of killed writers beside it.
  explicit Draft(const std::filesystem::path &target)
      : target(target),
        drafts(target.parent_path() / (".gnnc-drafts-" + std::to_string(geteuid()))) {
    // Another writer may remove the empty folder, or take a lock that is not yet held.
    constexpr int kAttempts = 100;
    for (int attempt = 0; attempt < kAttempts && failure == EAGAIN; ++attempt)
      failure = begin();
    if (failure == 0)
      removeAbandoned();
  }
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft() { discard(); }

  /// The errno that kept it from being made, or 0.
  int error() const { return failure; }

  /// Where to make the new file or folder.
  std::string path() const { return own + "/new"; }

  /// Gives what is at `path` the permissions of the target, if there is one.
  void copyPermissions() const {
    if (struct stat old{}; stat(target.c_str(), &old) == 0)
      chmod(path().c_str(), old.st_mode & ALLPERMS);
  }

  /// Renames what is at `path` to the target. Returns an errno, or 0.
  int commit() const { return std::rename(path().c_str(), target.c_str()) == 0 ? 0 : errno; }

  void discard() {
    if (lock < 0)
      return;
    remove(own, lock);
    lock = -1;
    rmdir(drafts.c_str());
  }

private:
  static constexpr std::string_view kLockSuffix = ".lock";

  static std::string lockOf(const std::string &draft) { return draft + std::string(kLockSuffix); }

  static std::string hostPrefix() {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    return std::to_string(std::hash<std::string_view>()(name.data())) + "-";
  }

  static std::string newName() {
    uint64_t number = getpid();
    std::ignore = getentropy(&number, sizeof number);
    return hostPrefix() + std::to_string(number);
  }

  /// The lock goes last, so that what cannot be removed now is found again.
  static void remove(const std::string &draft, int lock) {
    std::error_code error;
    std::filesystem::remove_all(draft, error);
    if (!error)
      unlink(lockOf(draft).c_str());
    close(lock);
  }

  /// Returns an errno, which is EAGAIN if another try may succeed.
  int begin() {
    bool isNew = mkdir(drafts.c_str(), S_IRWXU) == 0;
    if (!isNew && errno != EEXIST)
      return errno;
    struct stat folder{}, file{};
    if (lstat(drafts.c_str(), &folder) != 0)
      return errno == ENOENT ? EAGAIN : errno;
    if (!isNew && !S_ISDIR(folder.st_mode))
      return useAnotherFolder();

    own = drafts + "/" + newName();
    lock = open(lockOf(own).c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0) {
      int cause = errno;
      if (cause == EACCES && !isNew)
        return useAnotherFolder();
      rmdir(drafts.c_str());
      return cause == ENOENT || cause == EEXIST || cause == ESTALE ? EAGAIN : cause;
    }
    // On a file system without locks nobody gets one, and so no draft is taken for abandoned.
    bool isTaken = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    isTaken = isTaken || stat(lockOf(own).c_str(), &file) != 0;
    // A file system may give our files another owner than our own id, so the lock tells ours.
    bool isForeign = !isTaken && !isNew && file.st_uid != folder.st_uid;
    if (isTaken || isForeign) {
      discard();
      return isForeign ? useAnotherFolder() : EAGAIN;
    }
    return mkdir(own.c_str(), S_IRWXU) == 0 ? 0 : errno;
  }

  /// For when something that is not ours has the folder's name.
  int useAnotherFolder() {
    drafts += "+";
    return EAGAIN;
  }

  void removeAbandoned() const {
    // Some shared file systems keep locks for each host, so another host's draft must be old too.
    constexpr time_t kDay = time_t{24} * 60 * 60;
    forEachName(drafts, [&](const std::string &name) {
      if (!name.ends_with(kLockSuffix))
        return;
      std::string draft = drafts + "/" + name.substr(0, name.size() - kLockSuffix.size());
      int held = draft == own ? -1 : open(lockOf(draft).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
      if (held < 0)
        return;
      struct stat file{};
      bool isJudged = name.starts_with(hostPrefix()) ||
                      (fstat(held, &file) == 0 && file.st_mtime + kDay < time(nullptr));
      if (isJudged && flock(held, LOCK_EX | LOCK_NB) == 0)
        remove(draft, held);
      else
        close(held);
    });
  }

  std::string target, drafts, own;
  int lock = -1, failure = EAGAIN;
};

} // namespace gnnc::runtime::io

#endif
