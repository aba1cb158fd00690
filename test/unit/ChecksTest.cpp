// The checks that do not wait. The CPU's executor runs the logic that a GPU's does.

#include "Support.h"

#include <algorithm>
#include <cmath>
#include <numeric>

static constexpr gnnc_context_t kOnHost{GNNC_DEVICE_CPU};

TEST(Doubts, AFaultSpoilsEveryFloatAndIsPostedOnce) {
  // More of each than one launch takes.
  std::vector<std::array<int64_t, 3>> statuses(11);
  std::vector<gnnc_doubt_t> doubts;
  doubts.reserve(statuses.size());
  for (const auto &status : statuses)
    doubts.push_back({status.data(), {std::ssize(doubts), 7, 8, 9}});
  std::vector<Array<float>> floats(40, {std::vector<float>(3001, 1), {3001}});
  Array<int32_t> integers{{1, 2}, {2}};
  std::vector results = {integers.view()};
  for (Array<float> &each : floats)
    results.push_back(each.view());
  auto enforce = [&] {
    ASSERT_EQ(gnnc_doubts_enforce(doubts.data(), 11, results.data(), 41, &kOnHost), GNNC_OK);
  };

  enforce();
  EXPECT_FALSE(gnnc_fault_is_posted());
  EXPECT_EQ(floats[0].elements[0], 1);

  statuses[9] = {GNNC_FAULT_SOURCE_RANGE, 5, 99};
  statuses[10] = {1, 0, 0};
  enforce();
  for (const Array<float> &each : floats)
    EXPECT_TRUE(std::ranges::all_of(each.elements, [](float x) { return std::isnan(x); }));
  EXPECT_EQ(integers.elements, (std::vector{1, 2}));
  gnnc_fault_t fault{};
  ASSERT_TRUE(gnnc_fault_take(&fault));
  EXPECT_TRUE(std::ranges::equal(fault.status, statuses[9]));
  EXPECT_TRUE(std::ranges::equal(fault.note, doubts[9].note));
  EXPECT_FALSE(gnnc_fault_take(&fault));
}

TEST(Digests, NoticeAnyChangeOfTheirOwnElements) {
  Array<int32_t> table{std::vector<int32_t>(30000), {10000, 3}};
  std::iota(table.elements.begin(), table.elements.end(), 0);
  gnnc_tensor_t lastTwoColumns = table.view();
  lastTwoColumns.data = table.elements.data() + 1;
  lastTwoColumns.shape[1] = 2;

  auto isNoticed = [&](gnnc_tensor_t array, size_t first, size_t second) {
    std::vector<int64_t> digest(GNNC_DIGEST_WORDS, -1);
    EXPECT_EQ(gnnc_digest_record(&array, digest.data(), &kOnHost), GNNC_OK);
    std::swap(table.elements[first], table.elements[second]);
    EXPECT_EQ(gnnc_digest_verify(&array, digest.data(), &kOnHost), GNNC_OK);
    return digest[0] != 0;
  };
  EXPECT_FALSE(isNoticed(table.view(), 4, 4));
  EXPECT_TRUE(isNoticed(table.view(), 0, 3));
  EXPECT_FALSE(isNoticed(lastTwoColumns, 0, 3));
  EXPECT_TRUE(isNoticed(lastTwoColumns, 29998, 29999));
}
