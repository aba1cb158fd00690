// The checks that do not wait, of gnnc/runtime.h, written once for the CPU and the GPU.

#ifndef GNNC_RUNTIME_GRAPH_CHECKS_H
#define GNNC_RUNTIME_GRAPH_CHECKS_H

#include "base/Shared.h"
#include "graph/Executor.h"

#include <span>
#include <variant>

namespace gnnc::runtime::graph {

/// In host memory that every device can write.
struct Mailbox {
  int64_t isFull;
  gnnc_fault_t fault;
};

/// As many doubts and results as one launch takes. These are C arrays, which a GPU can index.
struct Enforcement {
  static constexpr int kDoubts = 24, kResults = 80;
  struct Result {
    uint16_t *halves;
    int64_t count;
  };

  Mailbox *mailbox;
  int numDoubts, numResults;
  gnnc_doubt_t doubts[kDoubts]; // NOLINT(modernize-avoid-c-arrays)
  Result results[kResults];     // NOLINT(modernize-avoid-c-arrays)
};

/// A bijection, so that a change of one element always changes the sum of these.
GNNC_ANYWHERE inline Word scrambled(Word value, int64_t position) {
  Word bits = value + static_cast<Word>(position) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

template <typename Element>
struct Digestion {
  static constexpr int64_t kStatusWords = 3, kGroupElements = 2048;
  /// A contiguous array comes with one axis, which spares it the divisions.
  gnnc_tensor_t array;
  int64_t count, *digest;
  bool records;

  GNNC_ANYWHERE int64_t groups() const {
    return lesser(count / kGroupElements + 1, GNNC_DIGEST_WORDS - kStatusWords);
  }
  GNNC_ANYWHERE Word term(int64_t position) const {
    int64_t offset = 0, rest = position;
    for (int axis = array.rank - 1; axis > 0; rest /= array.shape[axis--])
      offset += rest % array.shape[axis] * array.strides[axis];
    offset += rest * array.strides[0];
    return scrambled(static_cast<const Element *>(array.data)[offset], position);
  }
  GNNC_ANYWHERE void finish(int64_t group, Word sum) const {
    int64_t &kept = digest[kStatusWords + group], found = static_cast<int64_t>(sum);
    if (records && group == 0)
      digest[0] = digest[1] = digest[2] = 0;
    if (records)
      kept = found;
    else if (kept != found)
      *static_cast<volatile int64_t *>(digest) = 1;
  }
};

template <typename Element>
using Digestions = ShortList<Digestion<Element>, 12>;

using Check = std::variant<Enforcement, Digestions<uint8_t>, Digestions<uint16_t>,
                           Digestions<uint32_t>, Digestions<uint64_t>>;

GNNC_ANYWHERE inline void post(const gnnc_doubt_t &doubt, volatile Mailbox *mailbox) {
  if (mailbox->isFull)
    return;
  for (int word = 0; word < 3; ++word)
    mailbox->fault.status[word] = doubt.status[word];
  for (int word = 0; word < GNNC_NOTE_WORDS; ++word)
    mailbox->fault.note[word] = doubt.note[word];
#ifdef __CUDA_ARCH__
  __threadfence_system();
#endif
  mailbox->isFull = 1;
}

template <typename X>
void enforce(X &x, Enforcement task) {
  // Few, since nearly always they only read the statuses.
  constexpr int64_t kThreads = 2048;
  x.forEach(kThreads, [=] GNNC_ANYWHERE(int64_t thread) {
    int first = 0;
    while (first < task.numDoubts && task.doubts[first].status[0] == 0)
      ++first;
    if (first == task.numDoubts)
      return;
    if (thread == 0)
      post(task.doubts[first], task.mailbox);
    // In every floating-point type, a value with all bits set is NaN.
    for (int result = 0; result < task.numResults; ++result)
      for (int64_t at = thread; at < task.results[result].count; at += kThreads)
        task.results[result].halves[at] = 0xffff;
  });
}

template <typename X>
void run(const Check &check, void *stream) {
  X x(Request{.stream = stream});
  std::visit(
      [&]<typename Task>(const Task &task) {
        if constexpr (std::is_same_v<Task, Enforcement>)
          enforce(x, task);
        else
          x.sumInGroups(task);
      },
      check);
}

/// `gnnc_digest_record` or `gnnc_digest_verify` for several arrays, in few launches.
GNNC_SHARED void digestAll(std::span<const gnnc_tensor_t> arrays, std::span<int64_t *const> digests,
                           bool records, const gnnc_context_t &context);

} // namespace gnnc::runtime::graph

/// An export of libgnnc_graph_cuda. Returns null, or why CUDA failed.
extern "C" GNNC_API const char *gnnc_check_on_gpu(const gnnc::runtime::graph::Check *check,
                                                  void *stream);

#endif
