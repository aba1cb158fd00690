// Artifacts as a whole: reads their entries and constants, and joins compiled parts into one.

#include "Artifact.h"

#include "call/Entry.h"
#include "format/Packing.h"
#include "gnnc/run.h"

#include <algorithm>

namespace gnnc::python {
namespace {

using Constant = std::tuple<int, std::vector<int64_t>, py::bytes>;

format::ArtifactT unpack(std::string_view bytes) {
  format::ArtifactT artifact;
  if (std::string problem = format::unpack(bytes, artifact); !problem.empty())
    raise(GNNC_INVALID_ARTIFACT, "cannot read the artifact: " + problem);
  return artifact;
}

/// Each part is an artifact for one target, and comes with any entry that replaces its own.
py::bytes join(const std::vector<std::pair<py::bytes, std::optional<EntryFields>>> &parts,
               const std::vector<Constant> &constants, const std::string &call) {
  format::ArtifactT whole;
  whole.python_call = call;
  for (const auto &[bytes, entry] : parts) {
    std::unique_ptr<format::VariantT> variant = std::move(unpack(bytes).variants.at(0));
    variant->entries.clear();
    if (entry)
      variant->entries.push_back(std::make_unique<format::EntryT>(entryOf(*entry)));
    if (std::ranges::none_of(whole.variants,
                             [&](const auto &other) { return other->target == variant->target; }))
      whole.variants.push_back(std::move(variant));
  }
  for (const auto &[element, shape, bytes] : constants) {
    format::ConstantT &stored =
        *whole.constants.emplace_back(std::make_unique<format::ConstantT>());
    std::string_view data = bytes;
    stored.element = static_cast<format::Element>(element);
    stored.shape = shape;
    stored.bytes.assign(data.begin(), data.end());
  }
  return format::pack(whole);
}

class Artifact {
public:
  /// The runtime checks all of it.
  explicit Artifact(const py::bytes &given) {
    std::string_view bytes = given;
    gnnc_module_t *loaded = nullptr;
    check(gnnc_module_load(bytes.data(), bytes.size(), &loaded));
    gnnc_module_destroy(loaded);
    contents = unpack(bytes);

    // The module that is kept only chooses among targets, so it needs no second copy of the data.
    format::ArtifactT code;
    code.variants = std::move(contents.variants);
    for (const auto &variant : code.variants) {
      std::vector<EntryFields> &listed = entries.emplace_back();
      for (const auto &entry : variant->entries)
        listed.push_back(fieldsOfEntry(*entry));
      variant->entries.clear();
    }
    codeBytes = format::pack(code);
    check(gnnc_module_load(codeBytes.data(), codeBytes.size(), &loaded));
    module.reset(loaded, gnnc_module_destroy);
    check(gnnc_module_targets(loaded, &targets, &targetCount));
  }

  std::vector<std::string> targetNames() const {
    std::vector<std::string> names(targetCount);
    std::transform(targets, targets + targetCount, names.begin(), [](auto &t) { return t.name; });
    return names;
  }

  int64_t choose(int device) const {
    const gnnc_target_t *target = nullptr;
    check(gnnc_module_choose(module.get(), device, &target));
    return target - targets;
  }

  py::bytes link(int capability) const {
    Bytes cubins;
    check(withoutGil([&] { return gnnc_module_link(module.get(), capability, &cubins); }));
    return {cubins.data, cubins.size};
  }

  py::bytes part(size_t target) const {
    format::ArtifactT single;
    single.variants.push_back(std::move(unpack(codeBytes).variants.at(target)));
    return format::pack(single);
  }

  Constant constant(size_t number) const {
    const format::ConstantT &stored = *contents.constants.at(number);
    return {static_cast<int>(stored.element), stored.shape,
            py::bytes(reinterpret_cast<const char *>(stored.bytes.data()), stored.bytes.size())};
  }

  const std::vector<EntryFields> &entriesOf(size_t target) const { return entries.at(target); }
  const std::string &pythonCall() const { return contents.python_call; }

private:
  format::ArtifactT contents;
  std::vector<std::vector<EntryFields>> entries;
  std::string codeBytes;
  std::shared_ptr<gnnc_module_t> module;
  const gnnc_target_t *targets = nullptr;
  int targetCount = 0;
};

} // namespace

void bindArtifacts(py::module_ &m) {
  m.def("join_artifacts", &join);
  py::class_<Artifact>(m, "Artifact")
      .def(py::init<const py::bytes &>())
      .def("targets", &Artifact::targetNames)
      .def("choose", &Artifact::choose)
      .def("link", &Artifact::link)
      .def("part", &Artifact::part)
      .def("constant", &Artifact::constant)
      .def("entries", &Artifact::entriesOf)
      .def("python_call", &Artifact::pythonCall);
}

} // namespace gnnc::python
