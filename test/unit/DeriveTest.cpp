#include "Support.h"
#include "graph/CpuExecutor.h"

#include <map>
#include <random>

using gnnc::runtime::graph::CpuExecutor;

/// Cuts and sorts as a GPU does.
struct SortingExecutor : CpuExecutor {
  static constexpr int64_t kShortestChunk = 64;
  static constexpr int64_t kFewestEdgesToSort = 0;
  using CpuExecutor::CpuExecutor;
};

struct WorkList : testing::TestWithParam<int64_t> {};

TEST_P(WorkList, CoversEachRowOnceWithinItsBounds) {
  std::mt19937 random(GetParam());
  std::vector<int32_t> offsets = {0};
  for (int row = 0; row < 500; ++row)
    offsets.push_back(offsets.back() + static_cast<int32_t>(random() % (row % 50 ? 130 : 20000)));
  int64_t rows = std::ssize(offsets) - 1, capacity = GetParam();
  Array<int32_t> items{{}, {rows + capacity, 4}}, splits{{}, {capacity, 4}};
  std::vector<char> workspace(1 << 20);
  gnnc::runtime::graph::run<SortingExecutor>({GNNC_DERIVE_WORK_LIST,
                                              {GNNC_INT32, 1, rows, offsets.back(), offsets.data()},
                                              {items.view().data, splits.view().data},
                                              capacity},
                                             {nullptr, workspace.data(), workspace.size(), false});

  // Each row's chunks, by slot, as (begin, end).
  std::map<int32_t, std::map<int32_t, std::pair<int32_t, int32_t>>> chunks;
  for (const int32_t *item = items.elements.data();
       item < items.elements.data() + items.elements.size(); item += 4)
    if (item[0] >= 0)
      EXPECT_TRUE(chunks[item[0]].emplace(item[3], std::pair(item[1], item[2])).second);
  ASSERT_EQ(std::ssize(chunks), rows);

  std::vector<int32_t> expectedSplits;
  int32_t nextSlot = 0;
  for (const auto &[row, bySlot] : chunks) {
    int32_t position = offsets[row], firstSlot = nextSlot;
    for (const auto &[slot, range] : bySlot) {
      EXPECT_EQ(slot, bySlot.size() == 1 ? -1 : nextSlot++);
      EXPECT_EQ(range.first, std::exchange(position, range.second));
    }
    EXPECT_EQ(position, offsets[row + 1]);
    if (bySlot.size() > 1)
      expectedSplits.insert(expectedSplits.end(), {row, firstSlot, nextSlot, -1});
  }
  EXPECT_LE(nextSlot, 2 * capacity);
  while (expectedSplits.size() < splits.elements.size())
    expectedSplits.insert(expectedSplits.end(), {-1, 0, 0, -1});
  EXPECT_EQ(splits.elements, expectedSplits);
}

INSTANTIATE_TEST_SUITE_P(Capacities, WorkList, testing::Values(0, 1, 7, 100, 5000));

TEST(Derive, AnInvalidGraphBecomesEmptyAndSafeToDeriveFrom) {
  std::vector<int64_t> offsets = {0, 1000, 3}, neighbours = {-7, 1, 1 << 30}, ids = {5, 5, -1};
  Array<int64_t> safeOffsets{{}, {3}}, safeNeighbours{{}, {3}}, safeIds{{}, {3}}, status{{}, {3}};
  ASSERT_OK(
      deriveOnCpu(GNNC_DERIVE_CHECKED_COPY,
                  {GNNC_INT64, 2, 2, 3, offsets.data(), neighbours.data(), ids.data()},
                  {safeOffsets.view(), safeNeighbours.view(), safeIds.view(), status.view()}));
  EXPECT_EQ(status.elements, (std::vector<int64_t>{GNNC_FAULT_DECREASING_OFFSET, 2, 3}));

  gnnc_graph_t empty{
      GNNC_INT64,         2, 2, 3, safeOffsets.view().data, safeNeighbours.view().data,
      safeIds.view().data};
  Array<int64_t> rows{{}, {3}}, first{{}, {3}}, second{{}, {3}}, kept{{}, {3}}, count{{}, {1}};
  ASSERT_OK(deriveOnCpu(GNNC_DERIVE_REVERSE, empty, {rows.view(), first.view(), second.view()}));
  EXPECT_EQ(rows.elements, (std::vector<int64_t>{0, 0, 0}));
  ASSERT_OK(deriveOnCpu(GNNC_DERIVE_REMOVE_LOOPS, empty,
                        {rows.view(), first.view(), second.view(), kept.view(), count.view()}));
  EXPECT_EQ(rows.elements, (std::vector<int64_t>{0, 0, 0}));
  first.shape = second.shape = {5};
  ASSERT_OK(deriveOnCpu(GNNC_DERIVE_ADD_LOOPS, empty, {rows.view(), first.view(), second.view()}));
  EXPECT_EQ(rows.elements, (std::vector<int64_t>{0, 1, 2}));
}

TEST(Derive, WrongArgumentsAreRefused) {
  std::vector<int32_t> offsets = {0, 1}, neighbours = {0};
  gnnc_graph_t graph{GNNC_INT32, 1, 1, 1, offsets.data(), neighbours.data()};
  Array<int32_t> two{{}, {2}}, one{{}, {1}}, other{{}, {1}};
  EXPECT_TRUE(failsWith(deriveOnCpu(GNNC_DERIVE_DEGREES, graph, {two.view()}),
                        GNNC_INVALID_ARGUMENT, "must have shape [1], but has [2]"));
  EXPECT_TRUE(failsWith(deriveOnCpu(GNNC_DERIVE_REVERSE, graph, {two.view()}),
                        GNNC_INVALID_ARGUMENT, "has 3 outputs, not 1"));

  std::vector outputs = {two.view(), one.view(), other.view()};
  gnnc_context_t bare{GNNC_DEVICE_CPU};
  EXPECT_TRUE(failsWith(gnnc_graph_derive(GNNC_DERIVE_REVERSE, &graph, outputs.data(), 3, &bare),
                        GNNC_INVALID_ARGUMENT, "the workspace must have"));
  graph.offsets = nullptr;
  EXPECT_TRUE(failsWith(deriveOnCpu(GNNC_DERIVE_DEGREES, graph, {one.view()}),
                        GNNC_INVALID_ARGUMENT, "offsets is null"));
}

TEST(Derive, ALookupCountsFromTheEndAndNamesAWrongIndex) {
  std::vector<int32_t> ids = {2, -3, -1, 0};
  gnnc_graph_t given{GNNC_INT32, 3, 1, 4, nullptr, ids.data()};
  Array<int32_t> offsets{{}, {2}}, rows{{}, {4}};
  Array<int64_t> status{{}, {3}};
  ASSERT_OK(deriveOnCpu(GNNC_DERIVE_LOOKUP, given, {offsets.view(), rows.view(), status.view()}));
  EXPECT_EQ(offsets.elements, (std::vector<int32_t>{0, 4}));
  EXPECT_EQ(rows.elements, (std::vector<int32_t>{2, 0, 2, 0}));
  EXPECT_EQ(status.elements[0], GNNC_FAULT_NONE);

  ids[2] = -4;
  ASSERT_OK(deriveOnCpu(GNNC_DERIVE_LOOKUP, given, {offsets.view(), rows.view(), status.view()}));
  EXPECT_EQ(status.elements, (std::vector<int64_t>{GNNC_FAULT_SOURCE_RANGE, 2, -4}));
  EXPECT_EQ(offsets.elements, (std::vector<int32_t>{0, 0}));
  EXPECT_EQ(rows.elements, (std::vector<int32_t>{0, 0, 0, 0}));
}

TEST(Derive, ACyclicLookupReachesItsFirstRowAtTheShift) {
  Array<int64_t> offsets{{}, {2}}, rows{{}, {7}};
  ASSERT_OK(
      deriveOnCpu(GNNC_DERIVE_CYCLIC_LOOKUP, {GNNC_INT64, 4, 3, 7}, {offsets.view(), rows.view()}));
  EXPECT_EQ(offsets.elements, (std::vector<int64_t>{0, 7}));
  EXPECT_EQ(rows.elements, (std::vector<int64_t>{2, 0, 1, 2, 0, 1, 2}));
}
