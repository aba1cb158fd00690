// The C API of the checks that do not wait.

#include "graph/Checks.h"

#include "base/Guard.h"
#include "base/Tensor.h"
#include "driver/Context.h"
#include "graph/CpuExecutor.h"
#include "graph/GpuLibrary.h"

#include <array>
#include <pthread.h>

namespace gnnc::runtime {
namespace {

graph::Mailbox hostMailbox;
std::atomic<graph::Mailbox *> pinnedMailbox = nullptr;

graph::Mailbox *mailboxForGpus(int device) {
  static auto *mailbox = [&] {
    // Pinned memory ends with its context, and only the primary one is sure to last.
    cuda::DeviceScope scope(cuda::primaryOf(device));
    void *memory = nullptr;
    cuda::check(cuda::driver().MemHostAlloc(&memory, sizeof(graph::Mailbox),
                                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                "allocate pinned memory");
    // A forked child does not inherit it.
    pthread_atfork(nullptr, nullptr, [] { pinnedMailbox = nullptr; });
    return pinnedMailbox = new (memory) graph::Mailbox{};
  }();
  return mailbox;
}

graph::Mailbox *fullMailbox() {
  for (graph::Mailbox *mailbox : {pinnedMailbox.load(), &hostMailbox})
    if (mailbox && __atomic_load_n(&mailbox->isFull, __ATOMIC_ACQUIRE))
      return mailbox;
  return nullptr;
}

void runCheck(graph::Check check, const gnnc_context_t &context) {
  if (context.device == GNNC_DEVICE_CPU)
    return graph::run<graph::CpuExecutor>(check, nullptr);
  cuda::DeviceScope scope(context.device, static_cast<CUstream>(context.stream));
  // The library loads its kernels when they are first used.
  cuda::RelaxedCapture relaxed;
  if (auto *enforcement = std::get_if<graph::Enforcement>(&check))
    enforcement->mailbox = mailboxForGpus(context.device);
  static const auto onGpu = onGpuNamed<decltype(gnnc_check_on_gpu)>("gnnc_check_on_gpu");
  if (const char *problem = onGpu(&check, context.stream))
    fail(GNNC_DEVICE_ERROR, "CUDA cannot check an array: ", problem);
}

int64_t countOf(const gnnc_tensor_t &array) {
  require(static_cast<unsigned>(array.dtype) <= GNNC_UINT8 && array.rank >= 0 &&
              array.rank <= GNNC_MAX_RANK,
          "an array cannot have the type ", array.dtype, " and the rank ", array.rank);
  int64_t count = 1;
  for (int64_t size : std::span(array.shape, array.rank))
    require(size >= 0 && !__builtin_mul_overflow(count, size, &count),
            "an array cannot have this shape");
  require(count == 0 || array.data, "the array's data is null");
  return count;
}

void enforceDoubts(std::span<const gnnc_doubt_t> doubts, std::span<const gnnc_tensor_t> results,
                   const gnnc_context_t &context) {
  using graph::Enforcement;
  std::vector<Enforcement::Result> floats;
  for (const gnnc_tensor_t &result : results) {
    int64_t count = countOf(result);
    require(hasLayout(result, 1, 0), "results must be contiguous");
    if (result.dtype <= GNNC_FLOAT64)
      floats.push_back(
          {static_cast<uint16_t *>(result.data), count * elementBytes(result.dtype) / 2});
  }
  for (const gnnc_doubt_t &doubt : doubts)
    given(doubt.status, "a doubt's status");

  // Copies the next of `all` that fit, and returns how many those are.
  auto take = [](const auto &all, size_t first, auto &into) {
    size_t count = std::min(all.size() - first, std::size(into));
    std::copy_n(all.begin() + first, count, into);
    return static_cast<int>(count);
  };
  Enforcement task{&hostMailbox};
  for (size_t doubt = 0; doubt < doubts.size(); doubt += Enforcement::kDoubts) {
    task.numDoubts = take(doubts, doubt, task.doubts);
    for (size_t result = 0; result == 0 || result < floats.size();
         result += Enforcement::kResults) {
      task.numResults = take(floats, result, task.results);
      runCheck(task, context);
    }
  }
}

/// Of those arrays whose elements have this size.
template <typename Element>
void digestAs(std::span<const gnnc_tensor_t> arrays, std::span<int64_t *const> digests,
              bool records, const gnnc_context_t &context) {
  graph::Digestions<Element> list;
  list.count = 0;
  for (size_t at = 0; at < arrays.size(); ++at) {
    gnnc_tensor_t read = arrays[at];
    int64_t count = countOf(read);
    if (hasLayout(read, 1, 0))
      read = {read.data, read.dtype, 1, {count}, {1}};
    if (elementBytes(read.dtype) == sizeof(Element))
      list.items[list.count++] = {read, count, digests[at], records};
    if (list.count == std::ssize(list.items) || (list.count > 0 && at + 1 == arrays.size())) {
      runCheck(list, context);
      list.count = 0;
    }
  }
}

gnnc_status_t runDigestion(const gnnc_tensor_t *array, int64_t *digest, bool records,
                           const gnnc_context_t *context) {
  return guarded([&] {
    graph::digestAll({&given(array, "array"), 1}, std::array{&given(digest, "digest")}, records,
                     given(context, "context"));
  });
}

} // namespace

void graph::digestAll(std::span<const gnnc_tensor_t> arrays, std::span<int64_t *const> digests,
                      bool records, const gnnc_context_t &context) {
  digestAs<uint8_t>(arrays, digests, records, context);
  digestAs<uint16_t>(arrays, digests, records, context);
  digestAs<uint32_t>(arrays, digests, records, context);
  digestAs<uint64_t>(arrays, digests, records, context);
}

} // namespace gnnc::runtime

using namespace gnnc::runtime;

gnnc_status_t gnnc_doubts_enforce(const gnnc_doubt_t *doubts, int num_doubts,
                                  const gnnc_tensor_t *results, int num_results,
                                  const gnnc_context_t *context) {
  return guarded([&] {
    require(num_doubts >= 0 && num_results >= 0 && (doubts || !num_doubts) &&
                (results || !num_results),
            "doubts or results is null, or its count is negative");
    enforceDoubts({doubts, static_cast<size_t>(num_doubts)},
                  {results, static_cast<size_t>(num_results)}, given(context, "context"));
  });
}

bool gnnc_fault_is_posted(void) { return fullMailbox() != nullptr; }

bool gnnc_fault_take(gnnc_fault_t *fault) {
  graph::Mailbox *mailbox = fullMailbox();
  if (!fault || !mailbox)
    return false;
  *fault = mailbox->fault;
  return __atomic_exchange_n(&mailbox->isFull, 0, __ATOMIC_ACQ_REL) != 0;
}

gnnc_status_t gnnc_digest_record(const gnnc_tensor_t *array, int64_t *digest,
                                 const gnnc_context_t *context) {
  return runDigestion(array, digest, /*records=*/true, context);
}

gnnc_status_t gnnc_digest_verify(const gnnc_tensor_t *array, int64_t *digest,
                                 const gnnc_context_t *context) {
  return runDigestion(array, digest, /*records=*/false, context);
}
