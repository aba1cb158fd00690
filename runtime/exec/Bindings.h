#ifndef GNNC_RUNTIME_EXEC_BINDINGS_H
#define GNNC_RUNTIME_EXEC_BINDINGS_H

#include "base/Error.h"
#include "gnnc/io.h"
#include "task/Task.h"

#include <map>
#include <mutex>

namespace gnnc::runtime {

namespace io {
class Source;
}

struct BoundFile {
  std::shared_ptr<const io::Source> source;
  gnnc_read_options_t options;
};

/// The host functions, events and files that a module's programs refer to by name. A name is bound
/// once, since CUDA graphs are kept that hold its meaning.
class Bindings {
public:
  void bind(const std::string &name, task::Host host) { add(hosts, name, std::move(host)); }
  void bind(const std::string &name, gnnc_event event) { add(events, name, std::move(event)); }
  void bind(const std::string &name, BoundFile file) { add(files, name, std::move(file)); }

  task::Host host(const std::string &name) const { return find(hosts, name, "host function"); }
  gnnc_event event(const std::string &name) const { return find(events, name, "event"); }
  const BoundFile &file(const std::string &name) const { return find(files, name, "file"); }

private:
  template <typename T>
  void add(std::map<std::string, T> &bound, const std::string &name, T value) {
    std::lock_guard lock(mutex);
    require(bound.emplace(name, std::move(value)).second, "'", name, "' is bound already");
  }

  template <typename T>
  const T &find(const std::map<std::string, T> &bound, const std::string &name,
                const char *what) const {
    std::lock_guard lock(mutex);
    auto found = bound.find(name);
    require(found != bound.end(), "the program needs the ", what, " '", name,
            "', which has not been bound");
    return found->second;
  }

  mutable std::mutex mutex;
  std::map<std::string, task::Host> hosts;
  std::map<std::string, gnnc_event> events;
  std::map<std::string, BoundFile> files;
};

} // namespace gnnc::runtime

#endif
