#ifndef GNNC_RUNTIME_BASE_CACHE_H
#define GNNC_RUNTIME_BASE_CACHE_H

#include <optional>
#include <string>
#include <string_view>

namespace gnnc::runtime {

/// Nothing if the entry is missing or damaged.
std::optional<std::string> loadFromCache(std::string_view key);

/// It keeps the cache within GNNC_CACHE_MIB, and throws if that is no number. A folder that is
/// read-only or full only costs time later, so such failures are not reported.
void storeInCache(std::string_view key, std::string_view value);

} // namespace gnnc::runtime

#endif
