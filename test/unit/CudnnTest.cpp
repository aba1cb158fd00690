// The checks that cuDNN's routines make of their operands. test/python/test_cudnn.py checks
// results.

#include "base/Error.h"
#include "cuda/Routines.h"

#include <gtest/gtest.h>

using namespace gnnc::runtime;

namespace {

/// Sums one column over a graph of two edges, from two sources to one destination.
class CudnnSum : public testing::Test {
protected:
  enum Word : uint8_t { kSources = 8, kIndexType = 11, kElement, kReducer, kNodeWidth = 15 };

  static uint64_t at(const void *address) { return reinterpret_cast<uintptr_t>(address); }

  /// The error, if there is one, of the call with one operand changed.
  std::string callWith(Word word, int64_t value) {
    EXPECT_EQ(gnnc_add_library_folder(GNNC_STAND_IN_FOLDER), GNNC_OK);
    std::array<int32_t, 2> offsets = {0, 2}, neighbours = {1, 0};
    std::array<float, 2> nodes = {3, 4};
    std::vector<uint64_t> words = {at(&offsets), at(&neighbours), 0, at(&nodes), 0, 0, at(&sum), 0};
    words.insert(words.end(), {2, 1, 2, GNNC_INT32, GNNC_FLOAT32, 0, 0, 1, 0, 0});
    words[word] = value;
    const cuda::Routine *routine = cuda::findRoutine("cudnn.agg_simple");
    EXPECT_EQ(routine->buffers + routine->scalars, words.size());
    try {
      routine->enqueue(words, GNNC_DEVICE_CPU, nullptr);
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  }

  float sum = 0;
};

TEST_F(CudnnSum, Runs) {
  EXPECT_EQ(callWith(kSources, 2), "");
  EXPECT_EQ(sum, 7);
}

TEST_F(CudnnSum, RefusesBadScalars) {
  for (auto [word, value, message] : {std::tuple{kSources, int64_t{1} << 31, "fewer than 2^31"},
                                      {kNodeWidth, int64_t{1} << 30, "2 x 1073741824"},
                                      {kNodeWidth, -1, "1 x -1"},
                                      {kNodeWidth, 0, "status 2000: it refused an argument"},
                                      {kIndexType, GNNC_FLOAT32, "type number 2 for indices"},
                                      {kElement, GNNC_FLOAT64, "type number 3"},
                                      {kReducer, 4, "no reducer number 4"}})
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, callWith(word, value));
  EXPECT_EQ(sum, 0);
}

TEST(Routines, AreCheckedByName) {
  EXPECT_EQ(gnnc_routine_check(nullptr, 0), GNNC_INVALID_ARGUMENT);
  EXPECT_EQ(gnnc_routine_check("cudnn.sum", 0), GNNC_INVALID_ARGUMENT);
  EXPECT_STREQ(gnnc_last_error(), "there is no routine named cudnn.sum");
}

} // namespace
