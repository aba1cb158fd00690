#include "Support.h"

#include <filesystem>
#include <sys/fsuid.h>
#include <sys/resource.h>

namespace fs = std::filesystem;

struct Cache : testing::Test {
  fs::path folder = fs::temp_directory_path() / ("gnnc-cache-test-" + std::to_string(getpid()));

  void SetUp() override { setenv("GNNC_CACHE_DIR", folder.c_str(), 1); }
  void TearDown() override { fs::remove_all(folder); }

  /// The tally is the only other file.
  fs::path onlyEntry() const {
    std::vector<fs::path> files(fs::directory_iterator(folder), {});
    std::erase(files, folder / ".gnnc-tally");
    EXPECT_EQ(files.size(), 1U);
    return files.at(0);
  }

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
  EXPECT_EQ(onlyEntry().parent_path(), folder);
}

TEST_F(Cache, ADamagedEntryIsAMissAndCanBeReplaced) {
  gnnc_cache_store("key", "value", 5);
  std::fstream(onlyEntry(), std::ios::in | std::ios::out).seekp(33).put('X');
  EXPECT_EQ(load("key"), "missing");
  gnnc_cache_store("key", "again", 5);
  EXPECT_EQ(load("key"), "again");
}

TEST_F(Cache, AnUnusableFolderOnlyMisses) {
  std::ofstream(folder) << "a file where the folder should be";
  gnnc_cache_store("key", "value", 5);
  EXPECT_EQ(load("key"), "missing");
}

TEST_F(Cache, AFullFolderKeepsTheOldEntryAndNoScraps) {
  gnnc_cache_store("key", "value", 5);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  rlimit small{100, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  gnnc_cache_store("key", std::string(1000, 'x').data(), 1000);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_EQ(load("key"), "value");
  EXPECT_LT(fs::file_size(onlyEntry()), 100U);
}

TEST_F(Cache, AReadOnlyFolderIsStillRead) {
  gnnc_cache_store("key", "value", 5);
  fs::permissions(onlyEntry(), fs::perms(0444));
  fs::permissions(folder, fs::perms(0555));
  // Permissions do not bind root, so this thread opens files as someone else for a moment.
  int user = setfsuid(65534);
  bool isReadOnly = !std::ofstream(folder / "probe");
  gnnc_cache_store("other", "value", 5);
  std::string kept = load("key"), dropped = load("other");
  setfsuid(user);
  fs::permissions(folder, fs::perms::owner_all);
  if (!isReadOnly)
    GTEST_SKIP() << "this process can write anywhere";
  EXPECT_EQ(kept, "value");
  EXPECT_EQ(dropped, "missing");
}
