#include "gnnc/compiler.h"
#include "Support.h"

struct Compiled {
  gnnc_status_t status;
  std::string output;
};

static Compiled compile(const std::string &source, const char *target,
                        const char *stage = nullptr) {
  gnnc_compile_request_t request{source.data(), source.size(), "test.mlir", target, stage, nullptr};
  gnnc_bytes_t bytes;
  gnnc_status_t status = gnnc_compile(&request, &bytes);
  Compiled compiled{status, {bytes.data, bytes.size}};
  gnnc_bytes_free(&bytes);
  return compiled;
}

struct Compiler : testing::Test, ScaledSum {
  std::string source = readFormat("scaled-sum.mlir");
};

struct Targets : Compiler, testing::WithParamInterface<const char *> {};

TEST_P(Targets, RunAHandWrittenProgram) {
  Compiled compiled = compile(source, GetParam());
  ASSERT_EQ(compiled.status, GNNC_OK) << compiled.output;
  EXPECT_EQ(compiled.output, compile(source, GetParam()).output);
  ASSERT_NO_FATAL_FAILURE(prepare(compiled.output));
  ASSERT_OK(call());
  EXPECT_EQ(y.elements, expected);
}

INSTANTIATE_TEST_SUITE_P(Host, Targets, testing::Values("cpu", "x86-64-v2", "simt"));

TEST_F(Compiler, KeysFollowTheSourceAndTheOptions) {
  auto keyOf = [](const std::string &text, const char *target) {
    gnnc_compile_request_t request{text.data(), text.size(), nullptr, target};
    std::string key(GNNC_KEY_SIZE, '\0');
    gnnc_compile_key(&request, key.data());
    return key;
  };
  EXPECT_EQ(keyOf(source, "cpu"), keyOf(source, "cpu"));
  EXPECT_NE(keyOf(source, "cpu"), keyOf(source, "sm_90"));
  EXPECT_NE(keyOf(source, "cpu"), keyOf(source + " ", "cpu"));
}

TEST_F(Compiler, BadRequestsGiveDiagnostics) {
  auto says = [](const Compiled &compiled, const std::string &words) {
    EXPECT_EQ(compiled.status, GNNC_INVALID_PROGRAM);
    EXPECT_NE(compiled.output.find(words), std::string::npos) << compiled.output;
  };
  says(compile(source, "sm_70"), "unknown target 'sm_70'");
  says(compile(source, "cpu", "late"), "unknown stage 'late'");
  says(compile("", "cpu"), "has no function");
  says(compile(source.substr(0, 300), "cpu"), "test.mlir:");
  says(compile("#a = " + std::string(1000000, '['), "cpu"), "nested more than 128 deep");
  says(compile("#a = affine_map<(d0) -> (" + std::string(1000000, '-') + "d0)>", "cpu"),
       "more than 1024 terms");
  EXPECT_EQ(gnnc_compile(nullptr, nullptr), GNNC_INVALID_ARGUMENT);
}
