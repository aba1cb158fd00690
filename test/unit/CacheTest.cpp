#include "Support.h"

#include <filesystem>

namespace fs = std::filesystem;

struct Cache : testing::Test {
  fs::path folder = fs::temp_directory_path() / ("gnnc-cache-test-" + std::to_string(getpid()));

  void SetUp() override { setenv("GNNC_CACHE_DIR", folder.c_str(), 1); }
  void TearDown() override { fs::remove_all(folder); }

  static std::string load(const char *key) {
    gnnc_bytes_t value;
    std::string text =
        gnnc_cache_load(key, &value) ? std::string(value.data, value.size) : "missing";
    gnnc_bytes_free(&value);
    return text;
  }
};

TEST_F(Cache, AKeyIsNeverAPath) {
  gnnc_cache_store("../escape", "value", 5);
  EXPECT_EQ(load("../escape"), "value");
  EXPECT_EQ(load("other"), "missing");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Cache, ADamagedEntryIsAMissAndCanBeReplaced) {
  gnnc_cache_store("key", "value", 5);
  std::fstream(fs::directory_iterator(folder)->path(), std::ios::in | std::ios::out)
      .seekp(33)
      .put('X');
  EXPECT_EQ(load("key"), "missing");
  gnnc_cache_store("key", "again", 5);
  EXPECT_EQ(load("key"), "again");
}

TEST_F(Cache, AnUnusableFolderOnlyMisses) {
  std::ofstream(folder) << "a file where the folder should be";
  gnnc_cache_store("key", "value", 5);
  EXPECT_EQ(load("key"), "missing");
}
