#include "core/Cache.h"

#include "format/Envelope.h"
#include "io/Replace.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace gnnc::runtime {

namespace fs = std::filesystem;

/// No entry comes near this. A file that does is not ours, and is not read.
constexpr uintmax_t kMaxEntryBytes = uintmax_t{1} << 30;

/// Empty if the environment names no folder.
static fs::path cacheFolder() {
  for (auto [variable, below] :
       {std::pair{"GNNC_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "gnnc"}, {"HOME", ".cache/gnnc"}})
    if (const char *folder = std::getenv(variable); folder && *folder)
      return fs::path(folder) / below;
  return {};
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
  return std::string(payload);
}

void storeInCache(std::string_view key, std::string_view value) {
  fs::path folder = cacheFolder(), path = folder / format::digest(key);
  std::string sealed = format::kCacheEnvelope.seal(value);
  if (folder.empty() || !io::isWithinFileLimit(sealed.size()))
    return;
  std::error_code error;
  fs::create_directories(folder, error);

  // Readers see the whole file or none, whichever of several writers renames last.
  std::string temporary = path.string() + ".XXXXXX";
  int descriptor = mkstemp(temporary.data());
  if (descriptor < 0)
    return;
  close(descriptor);
  std::ofstream file(temporary, std::ios::binary);
  file << sealed;
  file.close();
  if (file)
    fs::rename(temporary, path, error);
  if (!file || error)
    fs::remove(temporary, error);
}

} // namespace gnnc::runtime
