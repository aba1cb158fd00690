#ifndef GNNC_RUNTIME_CORE_LIBRARY_H
#define GNNC_RUNTIME_CORE_LIBRARY_H

#include <string>

namespace gnnc::runtime {

/// A shared library, opened at run time and never closed.
class Library {
public:
  /// Takes the copy that is loaded already, or else looks in the added folders, beside the runtime
  /// and where the system does. `remedy` tells the user what to install if it is nowhere.
  Library(const std::string &name, const std::string &remedy);

  static void addFolder(const std::string &folder);

  template <typename Function>
  void bind(Function &function, const char *symbol) const {
    function = reinterpret_cast<Function>(find(symbol));
  }

private:
  void *find(const char *symbol) const;

  std::string name;
  void *handle = nullptr;
};

} // namespace gnnc::runtime

#endif
