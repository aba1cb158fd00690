#include "base/Library.h"

#include "base/Error.h"

#include <dlfcn.h>
#include <filesystem>
#include <link.h>
#include <mutex>
#include <vector>

namespace gnnc::runtime {

static std::mutex foldersMutex;

static std::vector<std::filesystem::path> &folders() {
  static auto *known = [] {
    Dl_info self{};
    dladdr(&foldersMutex, &self);
    return new std::vector{std::filesystem::path(self.dli_fname).parent_path()};
  }();
  return *known;
}

void Library::addFolder(const std::string &folder) {
  std::lock_guard lock(foldersMutex);
  folders().emplace_back(folder);
}

std::string Library::findFile(const std::string &name) {
  std::lock_guard lock(foldersMutex);
  for (const std::filesystem::path &folder : folders())
    if (std::error_code ignored; exists(folder / name, ignored))
      return folder / name;
  fail(GNNC_UNAVAILABLE, "cannot find ", name, ", which belongs in ", folders().front().string());
}

static void *openLibrary(const std::string &name) {
  std::lock_guard lock(foldersMutex);
  void *handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  for (const std::filesystem::path &folder : folders())
    if (!handle)
      handle = dlopen((folder / name).c_str(), RTLD_LAZY);
  return handle ? handle : dlopen(name.c_str(), RTLD_LAZY);
}

Library::Library(const std::string &name, const std::string &remedy) : handle(openLibrary(name)) {
  if (!handle)
    fail(GNNC_UNAVAILABLE, "cannot load ", name, " (", dlerror(), ")", remedy.empty() ? "" : "; ",
         remedy);
}

std::optional<Library> Library::ifFound(const std::string &name) {
  void *handle = openLibrary(name);
  return handle ? std::optional(Library(handle)) : std::nullopt;
}

std::optional<Library> Library::ifLoaded(const std::string &name) {
  void *handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle ? std::optional(Library(handle)) : std::nullopt;
}

void *Library::find(const char *symbol) const { return dlsym(handle, symbol); }

void *Library::require(const char *symbol) const {
  void *address = find(symbol);
  if (!address)
    fail(GNNC_UNAVAILABLE, path(), " is too old: it has no ", symbol);
  return address;
}

std::string Library::path() const {
  const link_map *entry = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&entry)) == 0 ? entry->l_name : "";
}

} // namespace gnnc::runtime
