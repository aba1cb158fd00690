#include "gnnc/run.h"
#include "Support.h"
#include "format/CpuLevel.h"
#include "format/Packing.h"

#include <thread>

namespace format = gnnc::format;

using Value = std::shared_ptr<gnnc_value_t>;

/// Calls of formats/exported.py.
struct Run : testing::Test {
  std::string bytes = readFormat("exported-v1.gnnc");
  std::shared_ptr<gnnc_module_t> module;
  const gnnc_entry_t *entry = nullptr;
  std::vector<Value> arguments = {
      graph({0, 1, 2, 1, 1, 0}), array<float>({1, 2, 3, 4, 5, 6}, {3, 2}),
      array<float>({2, 5, 3}, {3}), array<int32_t>({0, -2}, {2}), number(0.5)};

  void SetUp() override {
    ASSERT_OK(load(bytes));
    ASSERT_OK(gnnc_module_entry(module.get(), nullptr, GNNC_DEVICE_CPU, &entry));
  }

  gnnc_status_t load(const std::string &artifact) {
    gnnc_module_t *loaded = nullptr;
    gnnc_status_t status = gnnc_module_load(artifact.data(), artifact.size(), &loaded);
    module.reset(loaded, gnnc_module_destroy);
    return status;
  }

  template <typename Edit>
  gnnc_status_t loadEdited(Edit edit) {
    format::ArtifactT artifact;
    EXPECT_EQ(format::unpack(bytes, artifact), "");
    edit(artifact);
    return load(format::pack(artifact));
  }

  static Value graph(std::vector<int32_t> ends) {
    gnnc_graph_t described{GNNC_INT32, 3, 3, std::ssize(ends) / 2};
    described.edge_list = ends.data();
    gnnc_value_t *value = nullptr;
    gnnc_value_graph(GNNC_DEVICE_CPU, &described, &value);
    return {value, gnnc_value_destroy};
  }

  template <typename T>
  static Value array(std::vector<T> elements, std::vector<int64_t> shape) {
    Array<T> owner{elements, shape};
    gnnc_tensor_t view = owner.view();
    gnnc_value_t *value = nullptr;
    gnnc_value_array(GNNC_DEVICE_CPU, view.dtype, view.rank, view.shape, view.data, &value);
    return {value, gnnc_value_destroy};
  }

  static Value number(double given) {
    gnnc_value_t *value = nullptr;
    gnnc_value_number(given, &value);
    return {value, gnnc_value_destroy};
  }

  gnnc_status_t runAndCompare(int device = GNNC_DEVICE_CPU) const {
    std::vector<gnnc_value_t *> handles(arguments.size());
    std::ranges::transform(arguments, handles.begin(), &Value::get);
    std::array<gnnc_value_t *, 2> results{};
    gnnc_status_t status = gnnc_entry_run(entry, device, handles.data(),
                                          static_cast<int>(handles.size()), results.data(), 2);
    Value picked(results[0], gnnc_value_destroy), sent(results[1], gnnc_value_destroy);
    EXPECT_EQ(status == GNNC_OK, picked && sent);
    if (status != GNNC_OK)
      return status;
    std::array<float, 4> rows{};
    std::array<int32_t, 3> degrees{};
    EXPECT_EQ(gnnc_value_read(picked.get(), rows.data(), sizeof rows), GNNC_OK);
    EXPECT_EQ(gnnc_value_read(sent.get(), degrees.data(), sizeof degrees), GNNC_OK);
    EXPECT_EQ(rows, (std::array<float, 4>{7.5, 14, 7.5, 13}));
    EXPECT_EQ(degrees, (std::array{2, 1, 2}));
    return status;
  }
};

TEST_F(Run, Version1RunsFromSeveralThreads) {
  std::vector<std::jthread> threads(4);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] { EXPECT_EQ(runAndCompare(), GNNC_OK) << gnnc_last_error(); });
}

TEST_F(Run, AnEntryDescribesItsParameters) {
  EXPECT_STREQ(entry->name, "layer");
  ASSERT_EQ(entry->num_parameters, 5);
  const gnnc_parameter_t &g = entry->parameters[0], &w = entry->parameters[2];
  EXPECT_EQ(g.kind, GNNC_VALUE_GRAPH);
  EXPECT_STREQ(w.name, "w");
  EXPECT_EQ(w.shape[0], g.shape[2]);
  EXPECT_EQ(entry->parameters[4].kind, GNNC_VALUE_NUMBER);
  EXPECT_EQ(entry->results[0].shape[0], entry->parameters[3].shape[0]);
}

TEST_F(Run, BorrowedRowsMayBeStrided) {
  std::vector<float> padded = {1, 2, 0, 0, 3, 4, 0, 0, 5, 6};
  gnnc_tensor_t view{padded.data(), GNNC_FLOAT32, 2, {3, 2}, {4, 1}};
  gnnc_value_t *value = nullptr;
  ASSERT_OK(gnnc_value_borrow(GNNC_DEVICE_CPU, &view, &value));
  arguments[1].reset(value, gnnc_value_destroy);
  EXPECT_EQ(gnnc_value_tensor(value)->data, padded.data());
  ASSERT_OK(runAndCompare());
}

TEST_F(Run, WrongArgumentsAreRefused) {
  auto refuses = [&](int position, Value wrong, const std::string &words) {
    std::swap(arguments[position], wrong);
    EXPECT_TRUE(failsWith(runAndCompare(), GNNC_INVALID_ARGUMENT, words));
    std::swap(arguments[position], wrong);
  };
  refuses(0, nullptr, "g is null");
  refuses(0, number(1), "g must be a graph, but is a number");
  refuses(1, array<double>({}, {3, 2}), "x must be float32, but is float64");
  refuses(1, array<float>({}, {6}), "x must have 2 axes, but has 1");
  refuses(1, array<float>({}, {3, 5}), "axis 1 of x is 5, but must be 2");
  refuses(2, array<float>({}, {4}), "axis 0 of w is 4, but the number of edges of g is 3");
  refuses(3, array<int32_t>({0, 2}, {2}), "index 3, at position 1, is out of bounds");
  EXPECT_TRUE(failsWith(runAndCompare(0), GNNC_INVALID_ARGUMENT, "the call is on cuda:0"));
  ASSERT_OK(runAndCompare());
  arguments.pop_back();
  EXPECT_TRUE(failsWith(runAndCompare(), GNNC_INVALID_ARGUMENT, "takes 5 arguments, not 4"));

  EXPECT_EQ(graph({0, 3}), nullptr);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is 3, but there are 3 destination", gnnc_last_error());
}

TEST_F(Run, NullAndImpossibleValuesAreRefused) {
  gnnc_value_t *value = nullptr;
  gnnc_module_t *other = nullptr;
  const gnnc_target_t *target = nullptr;
  std::array<int64_t, 2> huge = {INT64_MAX, 2}, negative = {-1, 2};
  int count = 0;
  for (gnnc_status_t status :
       {gnnc_value_array(GNNC_DEVICE_CPU, GNNC_INT32, 0, nullptr, nullptr, &value),
        gnnc_value_array(GNNC_DEVICE_CPU, GNNC_INT32, 1, nullptr, &count, &value),
        gnnc_value_array(GNNC_DEVICE_CPU, GNNC_INT32, 9, huge.data(), &count, &value),
        gnnc_value_array(GNNC_DEVICE_CPU, GNNC_INT32, 2, huge.data(), &count, &value),
        gnnc_value_array(GNNC_DEVICE_CPU, GNNC_INT32, 2, negative.data(), &count, &value),
        gnnc_value_borrow(GNNC_DEVICE_CPU, nullptr, &value), gnnc_value_number(1, nullptr),
        gnnc_value_graph(GNNC_DEVICE_CPU, nullptr, &value), gnnc_value_read(nullptr, &count, 4),
        gnnc_value_read(arguments[0].get(), &count, 4),
        gnnc_value_read(arguments[1].get(), &count, 4), gnnc_module_open(nullptr, &other),
        gnnc_module_targets(nullptr, &target, &count),
        gnnc_module_choose(module.get(), -2, &target),
        gnnc_module_entry(module.get(), "other", GNNC_DEVICE_CPU, &entry),
        gnnc_entry_run(nullptr, GNNC_DEVICE_CPU, nullptr, 0, nullptr, 0)})
    EXPECT_EQ(status, GNNC_INVALID_ARGUMENT);
  EXPECT_EQ(gnnc_module_open("/no/such/file", &other), GNNC_SYSTEM_ERROR);
  EXPECT_EQ(errno, ENOENT);
  EXPECT_EQ(gnnc_value_tensor(nullptr), nullptr);
  gnnc_value_destroy(nullptr);
}

TEST_F(Run, TheHighestLevelThatRunsIsChosen) {
  auto choose = [&](const std::vector<unsigned> &levels) -> std::string {
    EXPECT_EQ(GNNC_OK, loadEdited([&](format::ArtifactT &artifact) {
                format::VariantT original = *artifact.variants[0];
                artifact.variants.clear();
                for (unsigned level : levels) {
                  auto copy = std::make_unique<format::VariantT>(original);
                  copy->target = "x86-64-v" + std::to_string(copy->image->cpu_level = level);
                  artifact.variants.push_back(std::move(copy));
                }
              }));
    const gnnc_target_t *target = nullptr;
    gnnc_module_choose(module.get(), GNNC_DEVICE_CPU, &target);
    return target ? target->name : gnnc_last_error();
  };
  unsigned host = format::hostCpuLevel();
  EXPECT_EQ(choose({1, host + 1, host, host - 1}), "x86-64-v" + std::to_string(host));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "is for x86-64-v8, x86-64-v9, but this CPU is",
                      choose({8, 9}));
}

TEST_F(Run, AnInconsistentRecipeIsRefused) {
  auto refuses = [&](auto edit, const std::string &words) {
    EXPECT_TRUE(failsWith(loadEdited(edit), GNNC_INVALID_ARTIFACT, words));
  };
  auto values = [](auto &artifact) -> auto & { return artifact.variants[0]->entries[0]->values; };
  refuses([](auto &artifact) { artifact.constants[0]->bytes.pop_back(); }, "invalid constant");
  refuses([](auto &artifact) { artifact.constants.clear(); }, "invalid value");
  refuses([](auto &artifact) { artifact.variants.clear(); }, "no target");
  refuses([&](auto &artifact) { values(artifact)[5]->source = 5; }, "invalid value");
  refuses([&](auto &artifact) { values(artifact).pop_back(); }, "invalid function");
}

TEST_F(Run, SharedPartsCannotMultiplyInMemory) {
  flatbuffers::FlatBufferBuilder buffer;
  std::vector<int64_t> shape = {1 << 20};
  std::vector<uint8_t> megabyte(1 << 20);
  std::vector sameConstant(
      100000, format::CreateConstantDirect(buffer, format::Element::Bool, &shape, &megabyte));
  std::vector<flatbuffers::Offset<format::Variant>> none;
  buffer.Finish(format::CreateArtifactDirect(buffer, &none, &sameConstant));
  EXPECT_TRUE(
      failsWith(load(format::kArtifactEnvelope.seal(
                    {reinterpret_cast<char *>(buffer.GetBufferPointer()), buffer.GetSize()})),
                GNNC_INVALID_ARTIFACT, "malformed"));
}

TEST_F(Run, EndlesslyNestedLoopsAreRefused) {
  auto nest = [](format::ArtifactT &artifact) {
    auto &steps = artifact.variants[0]->functions[0]->steps;
    for (int depth = 0; depth < 200; ++depth) {
      format::LoopT loop;
      std::swap(loop.steps, steps);
      steps.emplace_back(std::make_unique<format::StepT>())->action.Set(std::move(loop));
    }
  };
  EXPECT_TRUE(failsWith(loadEdited(nest), GNNC_INVALID_ARTIFACT, "malformed"));
}
