#include "base/Cache.h"

#include "base/Draft.h"
#include "base/Error.h"
#include "format/Envelope.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace gnnc::runtime {

namespace fs = std::filesystem;

/// No entry comes near this. A file that does is not ours, and is not read.
constexpr uintmax_t kMaxEntryBytes = uintmax_t{1} << 30;

/// Sizes are counted in the blocks that a disk would give a file.
constexpr int64_t kBlockBytes = 4096;

/// The length of this file is the number of blocks that the entries take. A writer adds to it by
/// appending, which needs no lock, and lists the folder only when it passes the limit.
constexpr const char *kTallyName = ".gnnc-tally";

static int64_t blocksOf(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

/// Empty if the environment names no folder.
static fs::path cacheFolder() {
  for (auto [variable, below] :
       {std::pair{"GNNC_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "gnnc"}, {"HOME", ".cache/gnnc"}})
    if (const char *folder = std::getenv(variable); folder && *folder)
      return fs::path(folder) / below;
  return {};
}

static int64_t mostBlocks() {
  uint32_t mebibytes = 4096;
  if (const char *text = std::getenv("GNNC_CACHE_MIB"); text && *text) {
    auto [end, error] = std::from_chars(text, text + std::strlen(text), mebibytes);
    require(error == std::errc() && !*end, "GNNC_CACHE_MIB is '", text,
            "'; use a whole number of mebibytes");
  }
  return blocksOf(int64_t{mebibytes} << 20);
}

/// The folder may be one that the user keeps other files in.
static bool isEntry(const std::string &path) {
  std::array<char, 4> magic{};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  return magic == format::kCacheEnvelope.magic;
}

/// Removes the entries that were used longest ago, and returns the blocks of the others. It goes
/// a tenth below the limit, so that the folder is seldom listed.
static int64_t evict(const fs::path &folder, int64_t limit) {
  struct Entry {
    int64_t usedAt, blocks;
    std::string name;
  };
  std::vector<Entry> entries;
  int64_t total = 0;
  size_t nameLength = format::digest("").size();
  io::forEachName(folder, [&](const std::string &name) {
    struct stat file{};
    if (name.size() != nameLength || name.find_first_not_of("0123456789abcdef") != name.npos ||
        lstat((folder / name).c_str(), &file) != 0 || !S_ISREG(file.st_mode))
      return;
    int64_t usedAt = file.st_mtim.tv_sec * 1'000'000 + file.st_mtim.tv_nsec / 1000;
    total += entries.emplace_back(Entry{usedAt, blocksOf(file.st_size), name}).blocks;
  });
  std::ranges::sort(entries, {}, &Entry::usedAt);
  for (const Entry &entry : entries) {
    if (total <= limit - limit / 10)
      break;
    if (std::string path = folder / entry.name; isEntry(path))
      unlink(path.c_str());
    total -= entry.blocks;
  }
  return total;
}

/// Counts a new entry, and makes room if the cache has outgrown its limit.
static void account(const fs::path &folder, int64_t blocks, int64_t limit) {
  int tally = open((folder / kTallyName).c_str(),
                   O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
  auto length = [&] { return std::max<int64_t>(lseek(tally, 0, SEEK_END), 0); };
  // Without a tally, nothing is known of the entries that are there already.
  bool isCounted = length() > 0 && io::isWithinFileLimit(length() + blocks) &&
                   write(tally, std::string(blocks, '\0').data(), blocks) == blocks;
  if (int64_t before = length(); !isCounted || before > limit) {
    int64_t total = evict(folder, limit);
    // Other processes may have added entries meanwhile. Counting one twice does no harm.
    total += std::max<int64_t>(length() - before, 0);
    std::ignore = ftruncate(tally, io::isWithinFileLimit(total) ? total : 0);
  }
  if (tally >= 0)
    close(tally);
}

/// By the fine clock, since the file system's own may not tick between two uses.
static void markUsed(const fs::path &path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

std::optional<std::string> loadFromCache(std::string_view key) {
  fs::path folder = cacheFolder(), path = folder / format::digest(key);
  std::error_code error;
  uintmax_t size = fs::file_size(path, error);
  if (folder.empty() || error || size > kMaxEntryBytes)
    return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  std::string_view payload;
  if (!format::kCacheEnvelope.open(bytes, payload).empty())
    return std::nullopt;
  markUsed(path);
  return std::string(payload);
}

void storeInCache(std::string_view key, std::string_view value) {
  fs::path folder = cacheFolder(), path = folder / format::digest(key);
  std::string sealed = format::kCacheEnvelope.seal(value);
  int64_t blocks = blocksOf(std::ssize(sealed)), limit = mostBlocks();
  if (folder.empty() || blocks > limit || !io::isWithinFileLimit(sealed.size()))
    return;
  std::error_code ignored;
  fs::create_directories(folder, ignored);

  // Readers see the whole file or none, whichever of several writers renames last.
  io::Draft draft(path);
  if (draft.error())
    return;
  std::ofstream file(draft.path(), std::ios::binary);
  file << sealed;
  file.close();
  // An entry is code that this user will run.
  chmod(draft.path().c_str(), S_IRUSR | S_IWUSR);
  markUsed(draft.path());
  if (file && draft.commit() == 0)
    account(folder, blocks, limit);
}

} // namespace gnnc::runtime
