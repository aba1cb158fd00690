#ifndef GNNC_RUNTIME_BASE_LIBRARY_H
#define GNNC_RUNTIME_BASE_LIBRARY_H

#include "base/Shared.h"

#include <optional>
#include <string>

namespace gnnc::runtime {

/// A shared library, opened at run time and never closed.
class GNNC_SHARED Library {
public:
  /// Takes the copy that is loaded already, or else looks in the added folders, beside the runtime
  /// and where the system does. `remedy` tells the user what to install if it is nowhere.
  Library(const std::string &name, const std::string &remedy);

  static std::optional<Library> ifFound(const std::string &name);
  /// Loads nothing.
  static std::optional<Library> ifLoaded(const std::string &name);

  static void addFolder(const std::string &folder);
  /// The path of a file that is installed beside the runtime, or in an added folder.
  static std::string findFile(const std::string &name);

  template <typename Function>
  void bind(Function &function, const char *symbol) const {
    function = reinterpret_cast<Function>(require(symbol));
  }

  /// Null if the library has no such symbol.
  void *find(const char *symbol) const;
  /// Throws if it has none.
  void *require(const char *symbol) const;

  /// The file that was opened.
  std::string path() const;

private:
  explicit Library(void *handle) : handle(handle) {}

  void *handle = nullptr;
};

} // namespace gnnc::runtime

#endif
