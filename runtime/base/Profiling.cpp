#include "base/Profiling.h"

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <atomic>
#include <cstring>

namespace gnnc::runtime {

static nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t created = nvtxDomainCreateA("gnnc");
  return created;
}

ProfiledRange::ProfiledRange(const char *name) {
  nvtxEventAttributes_t attributes{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &attributes);
}

ProfiledRange::~ProfiledRange() { nvtxDomainRangePop(domain()); }

static std::array<std::atomic<int64_t>, GNNC_COUNT_CAPTURES + 1> counters;

void count(gnnc_counter_t counter) { counters[counter].fetch_add(1, std::memory_order_relaxed); }

} // namespace gnnc::runtime

int64_t gnnc_count(gnnc_counter_t counter) {
  using gnnc::runtime::counters;
  uint32_t number = 0;
  std::memcpy(&number, &counter, sizeof number);
  return number < counters.size() ? counters[number].load() : -1;
}
