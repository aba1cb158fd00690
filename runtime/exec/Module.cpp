#include "exec/Module.h"

#include "base/Error.h"
#include "format/CpuLevel.h"
#include "format/Packing.h"

#include <charconv>

namespace gnnc::runtime {

using format::Backend;

static unsigned levelOf(const format::VariantT &variant) {
  if (variant.backend > Backend::MAX)
    fail(GNNC_INVALID_ARTIFACT, "the artifact is for an unknown target, ", variant.target);
  if (variant.backend != Backend::Cuda)
    return variant.image ? variant.image->cpu_level : 0;
  unsigned capability = 0;
  std::string_view name = variant.target;
  if (!name.starts_with("sm_") ||
      std::from_chars(name.data() + 3, name.data() + name.size(), capability).ec != std::errc())
    fail(GNNC_INVALID_ARTIFACT, "the artifact is for an unknown target, ", name);
  return capability;
}

template <typename Items, typename NameOf>
static std::string listOf(const Items &items, NameOf nameOf) {
  std::string names;
  for (const auto &item : items)
    names.append(names.empty() ? "" : ", ").append(nameOf(item));
  return names.empty() ? "none" : names;
}

Module::Module(std::string_view bytes) {
  format::ArtifactT artifact;
  if (std::string problem = format::unpack(bytes, artifact); !problem.empty())
    fail(GNNC_INVALID_ARTIFACT, "cannot read the artifact: ", problem);
  if (artifact.variants.empty())
    fail(GNNC_INVALID_ARTIFACT, "the artifact has no target");
  constants.emplace(std::move(artifact.constants));
  for (const auto &stored : artifact.variants)
    add(std::move(*stored));
}

void Module::add(format::VariantT stored) {
  Variant &variant = variants.emplace_back();
  variant.level = levelOf(stored);
  variant.code = std::make_shared<Code>(std::move(stored), bound);
  const format::VariantT &contents = variant.code->variant();
  for (const auto &function : contents.functions)
    variant.functionHandles.push_back(reinterpret_cast<const gnnc_function_t *>(
        &variant.functions.emplace_back(variant.code, *function)));
  for (const auto &entry : contents.entries)
    variant.entryHandles.push_back(
        &variant.entries.emplace_back(*entry, variant.functionHandles, *constants));
  described.push_back({contents.target.c_str(), static_cast<int>(variant.entries.size()),
                       static_cast<int>(variant.functions.size()), variant.entryHandles.data(),
                       variant.functionHandles.data()});
}

const gnnc_target_t &Module::targetFor(int device) const {
  require(device >= GNNC_DEVICE_CPU, "there is no device ", device);
  bool onGpu = device != GNNC_DEVICE_CPU;
  auto backendOf = [&](size_t index) { return variants[index].code->variant().backend; };
  auto names = [&] { return listOf(described, [](const gnnc_target_t &t) { return t.name; }); };
  std::vector<size_t> candidates;
  for (size_t index = 0; index < variants.size(); ++index)
    if ((backendOf(index) == Backend::Cuda) == onGpu)
      candidates.push_back(index);
  if (candidates.empty())
    fail(GNNC_INVALID_ARGUMENT, "the artifact has no code for ", onGpu ? "a GPU" : "the CPU",
         "; it is for ", names());
  // Loading the code will check the device. Until then, shapes can be asked for on any machine.
  if (candidates.size() == 1)
    return described[candidates[0]];

  unsigned available = onGpu ? cuda::capabilityOf(device) : format::hostCpuLevel();
  std::erase_if(candidates, [&](size_t index) {
    const Variant &variant = variants[index];
    return onGpu ? !runsOn(variant.code->variant(), static_cast<int>(available))
                 : variant.level > available;
  });
  if (candidates.empty())
    fail(GNNC_UNAVAILABLE, "the artifact is for ", names(), ", but this ",
         onGpu ? "GPU is sm_" : "CPU is x86-64-v", available, "; compile it for that target");
  // Native code comes before the emulator, and that before the interpreter.
  return described[*std::ranges::min_element(candidates, {}, [&](size_t index) {
    return std::tuple(backendOf(index), available - variants[index].level,
                      !isExact(variants[index].code->variant()));
  })];
}

const Function &Module::find(std::string_view name, int device) const {
  const std::deque<Function> &functions = variants[&targetFor(device) - described.data()].functions;
  for (const Function &function : functions)
    if (function.signature().name == name)
      return function;
  fail(GNNC_INVALID_ARGUMENT, "the artifact has no function '", name, "'; it has ",
       listOf(functions, [](const Function &function) { return function.signature().name; }));
}

const gnnc_entry_t &Module::findEntry(const char *name, int device) const {
  const std::deque<run::Entry> &entries = variants[&targetFor(device) - described.data()].entries;
  for (const run::Entry &entry : entries)
    if (name ? entry.stored.name == name : entries.size() == 1)
      return entry;
  std::string names = listOf(entries, [](const run::Entry &entry) { return entry.name; });
  require(name != nullptr, "name one of the artifact's functions: ", names);
  fail(GNNC_INVALID_ARGUMENT, "the artifact has no function '", name, "'; it has ", names);
}

std::vector<std::string> Module::link(int capability) const {
  const Variant *best = nullptr;
  for (const Variant &variant : variants)
    if (variant.code->variant().backend == format::Backend::Cuda &&
        runsOn(variant.code->variant(), capability) &&
        (!best || variant.level + isExact(variant.code->variant()) > best->level))
      best = &variant;
  if (!best)
    fail(GNNC_UNAVAILABLE, "the artifact has no code for sm_", capability);
  std::vector<cuda::Image> images;
  for (const auto &unit : best->code->variant().units)
    images.push_back({unit->ptx, unit->sources});
  return cuda::cubinsOf(images, capability);
}

} // namespace gnnc::runtime
