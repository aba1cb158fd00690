#include "../fuzz/Readers.h"
#include "Support.h"
#include "io/graphs/MatrixMarket.h"

#include <filesystem>
#include <random>

using namespace gnnc::runtime;

template <typename Parse>
static std::string faultOf(Parse parse, const std::string &contents) {
  try {
    parse(contents, "file");
    return "none";
  } catch (const Error &error) {
    return error.what();
  }
}

#define EXPECT_UNREAD(parse, contents, words)                                                      \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, faultOf(parse, contents))

static io::SharedSource parseNpy(std::string_view contents, const char *name) {
  return io::openArray(gnnc::fuzz::fileOf(name, contents), nullptr);
}

TEST(Npy, IsReadInAnyOrderOfAxesAndBytes) {
  io::SharedSource array = parseNpy(readFormat("columns.npy"), "file");
  EXPECT_EQ(array->naturalType(), GNNC_INT32);
  EXPECT_EQ(array->shape, (io::Sizes{2, 3}));
  EXPECT_EQ(io::loadAll<int64_t>(*array, GNNC_INT64), (io::Buffer<int64_t>{0, 1, 2, 3, 4, 5}));
}

TEST(Npy, FaultsAreNamed) {
  auto file = [](const std::string &type, const std::string &shape) {
    std::string header =
        "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}\n";
    return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) + '\0' + header +
           "abcd";
  };
  EXPECT_UNREAD(parseNpy, file("'<f4'", "()"), "none");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(2,)"), "8 bytes from offset 66, but it holds 4");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(0,)"), "which is 0 bytes");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(4294967296, 4294967296)"), "too large");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "more than 8 axes");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(-1,)"), "malformed");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "(1 1)"), "malformed");
  EXPECT_UNREAD(parseNpy, file("'|O'", "()"), "pickled Python objects");
  EXPECT_UNREAD(parseNpy, file("[('a', '<f4')]", "()"), "holds records");
  EXPECT_UNREAD(parseNpy, file("'<f4'", "()").substr(0, 30), "truncated");
  EXPECT_UNREAD(parseNpy, "PK", "not an array that gnnc reads");
}

TEST(MatrixMarket, MirrorImagesComeLast) {
  io::EdgeList edges = io::parseMatrixMarket(readFormat("path.mtx"), "file");
  EXPECT_EQ(edges.sources, (io::Buffer<int64_t>{1, 1, 2, 0, 1}));
  EXPECT_EQ(edges.destinations, (io::Buffer<int64_t>{0, 1, 1, 1, 2}));
  EXPECT_EQ(edges.weights, (io::Buffer<double>{0.5, -10, 4, 0.5, 4}));
}

TEST(MatrixMarket, FaultsAreNamedWithTheirLine) {
  std::string banner = "%%MatrixMarket matrix coordinate ", pattern = banner + "pattern general\n";
  auto parse = io::parseMatrixMarket;
  EXPECT_UNREAD(parse, banner + "PATTERN General\r\n\r\n2\t3 1\r\n 2 3", "none");
  EXPECT_UNREAD(parse, "1 2\n", "file:1: a Matrix Market file begins");
  EXPECT_UNREAD(parse, banner + "complex general\n", "not 'complex'");
  EXPECT_UNREAD(parse, pattern + "2 2 1\n0 1\n", "file:3: (0, 1) is outside");
  EXPECT_UNREAD(parse, pattern + "2 2 1\n1 1.5\n", "file:3: expected a column, but found '1.5'");
  EXPECT_UNREAD(parse, pattern + "2 2 1\n1 1 7\n", "file:3: expected the end of the line");
  EXPECT_UNREAD(parse, pattern + "2 2 1\n1 1\n2 2\n", "file:4: there are more entries");
  EXPECT_UNREAD(parse, pattern + "2 2 1000000000000000\n1 1\n", "ends after 1 of its");
  EXPECT_UNREAD(parse, banner + "real general\n2 2 1\n1 1 0,5\n", "found '0,5'");
  EXPECT_UNREAD(parse, banner + "pattern symmetric\n2 2 2\n1 2\n2 1\n", "entries in both");
}

/// A short, repeatable stand-in for `./dev fuzz`.
static void fuzzFrom(bool (*reader)(std::string_view), const std::string &seed) {
  ASSERT_TRUE(reader(seed));
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): the test should repeat.
  int accepted = 0, rounds = 1500;
  for (int round = 0; round < rounds; ++round) {
    std::string changed = seed;
    for (int edits = 1 + round % 3; edits > 0; --edits)
      changed[random() % seed.size()] =
          round % 2 ? static_cast<char>(random()) : seed[random() % seed.size()];
    changed.resize(round % 16 ? seed.size() : random() % seed.size());
    accepted += reader(changed);
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, rounds * 9 / 10);
}

static void fuzz(bool (*reader)(std::string_view), const std::string &name) {
  for (const auto &seed :
       std::filesystem::directory_iterator(GNNC_FORMATS "/../fuzz/seeds/" + name)) {
    SCOPED_TRACE(seed.path().filename());
    io::SharedFile file = io::openFile(seed.path());
    fuzzFrom(reader, file->head(file->size));
  }
}

#define FUZZ(reader)                                                                               \
  TEST(Fuzz, reader) { fuzz(gnnc::fuzz::reader, #reader); }
FUZZ(artifact)
FUZZ(edges)
FUZZ(matrixMarket)
FUZZ(npy)
FUZZ(npz)
FUZZ(packed)
FUZZ(sparse)
FUZZ(table)
FUZZ(vectors)
FUZZ(zarr)
