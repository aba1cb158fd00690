// The checks that do not wait, of gnnc/runtime.h, written once for the CPU and the GPU.

#ifndef GNNC_RUNTIME_GRAPH_CHECKS_H
#define GNNC_RUNTIME_GRAPH_CHECKS_H

#include "graph/Executor.h"

#include <variant>

namespace gnnc::runtime::graph {

/// In host memory that every device can write.
struct Mailbox {
  int64_t isFull;
  gnnc_fault_t fault;
};

/// As many doubts and results as one launch takes. These are C arrays, which a GPU can index.
struct Enforcement {
  static constexpr int kDoubts = 8, kResults = 32;
  struct Result {
    uint16_t *halves;
    int64_t count;
  };

  Mailbox *mailbox;
  int numDoubts, numResults;
  gnnc_doubt_t doubts[kDoubts]; // NOLINT(modernize-avoid-c-arrays)
  Result results[kResults];     // NOLINT(modernize-avoid-c-arrays)
};

struct Digestion {
  /// A contiguous array comes with one axis, which spares it the divisions.
  gnnc_tensor_t array;
  int64_t count, elementBytes;
  int64_t *digest;
  bool records;
};

using Check = std::variant<Enforcement, Digestion>;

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

/// A bijection, so that a change of one element always changes the sum of these.
GNNC_ANYWHERE inline Word scrambled(Word value, int64_t position) {
  Word bits = value + static_cast<Word>(position) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

template <typename Element, typename X>
void digestAs(X &x, Digestion task) {
  constexpr int64_t kStatusWords = 3, kGroupElements = 2048;
  x.sumInGroups(
      task.count, lesser(task.count / kGroupElements + 1, GNNC_DIGEST_WORDS - kStatusWords),
      [=] GNNC_ANYWHERE(int64_t position) {
        int64_t offset = 0, rest = position;
        for (int axis = task.array.rank - 1; axis > 0; rest /= task.array.shape[axis--])
          offset += rest % task.array.shape[axis] * task.array.strides[axis];
        offset += rest * task.array.strides[0];
        return scrambled(static_cast<const Element *>(task.array.data)[offset], position);
      },
      [=] GNNC_ANYWHERE(int64_t group, Word sum) {
        int64_t &kept = task.digest[kStatusWords + group], found = static_cast<int64_t>(sum);
        if (task.records && group == 0)
          task.digest[0] = task.digest[1] = task.digest[2] = 0;
        if (task.records)
          kept = found;
        else if (kept != found)
          *static_cast<volatile int64_t *>(task.digest) = 1;
      });
}

template <typename X>
void run(const Check &check, void *stream) {
  X x(Request{.stream = stream});
  if (const auto *enforcement = std::get_if<Enforcement>(&check))
    return enforce(x, *enforcement);
  const auto &task = std::get<Digestion>(check);
  switch (task.elementBytes) {
  case 1:
    return digestAs<uint8_t>(x, task);
  case 2:
    return digestAs<uint16_t>(x, task);
  case 4:
    return digestAs<uint32_t>(x, task);
  default:
    return digestAs<uint64_t>(x, task);
  }
}

} // namespace gnnc::runtime::graph

/// An export of libgnnc_graph_cuda. Returns null, or why CUDA failed.
extern "C" GNNC_API const char *gnnc_check_on_gpu(const gnnc::runtime::graph::Check *check,
                                                  void *stream);

#endif
