#ifndef GNNC_RUNTIME_EXEC_CONSTANTS_H
#define GNNC_RUNTIME_EXEC_CONSTANTS_H

#include "exec/Callee.h"
#include "format/Artifact_generated.h"

#include <map>

namespace gnnc::runtime::run {

/// An artifact's arrays and graphs. Each is brought to a device once.
class Constants {
public:
  /// Checks their sizes.
  explicit Constants(std::vector<std::unique_ptr<format::ConstantT>> stored);

  /// Whether `value` names constants that have its type and can be its arrays.
  bool holds(const format::ValueT &value) const;
  Value on(int device, const format::ValueT &value) const;

private:
  Value load(int device, const format::ValueT &value) const;

  std::vector<std::unique_ptr<format::ConstantT>> stored;
  mutable std::mutex loading;
  mutable std::map<std::pair<int, const format::ValueT *>, Value> loaded;
};

} // namespace gnnc::runtime::run

#endif
