#ifndef GNNC_TARGET_ARTIFACT_H
#define GNNC_TARGET_ARTIFACT_H

#include "gnnc/Target/Variant.h"

namespace gnnc::format {
struct ArtifactT;
}

namespace mlir::gnn {

/// Collects a program's code for one target after another.
class ArtifactWriter {
public:
  ArtifactWriter();
  ~ArtifactWriter();

  /// Adds the programs of `module`, which has been through the whole pipeline for `target`. `key`
  /// records what they were compiled from.
  LogicalResult add(ModuleOp module, const Target &target, StringRef key = "");

  std::string bytes() const;

private:
  std::unique_ptr<gnnc::format::ArtifactT> artifact;
  /// All functions and targets share one copy of each.
  DenseMap<Attribute, uint32_t> constants;
};

} // namespace mlir::gnn

#endif
