// A compiler that hands the graph parts of a model to gnnc. It writes their artifact, and prints
// the code that it is left with.

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Conversion/Upstream.h"
#include "gnnc/Pipelines/Pipelines.h"
#include "gnnc/Target/Artifact.h"

#include "mlir/Parser/Parser.h"

#include <fstream>

using namespace mlir;

int main(int argc, char **argv) {
  if (argc != 3) {
    llvm::errs() << "usage: compiler MODEL.mlir ARTIFACT\n";
    return EXIT_FAILURE;
  }
  DialectRegistry registry;
  gnn::registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  // A real compiler would register its own dialects instead.
  context.allowUnregisteredDialects();
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  std::optional<gnn::Target> target = gnn::Target::parse("cpu", UnknownLoc::get(&context));
  if (!module || !target)
    return EXIT_FAILURE;

  PassManager passes(&context);
  passes.addPass(gnn::createOutlinePass());
  gnn::buildPipeline(passes, *target, gnn::Stage::LLVM);
  gnn::ArtifactWriter artifact;
  if (failed(passes.run(*module)) || failed(artifact.add(*module, *target)))
    return EXIT_FAILURE;

  std::ofstream file(argv[2], std::ios::binary);
  if (!(file << artifact.bytes()).flush()) {
    llvm::errs() << "cannot write " << argv[2] << "\n";
    return EXIT_FAILURE;
  }
  gnn::takeHostCode(*module)->print(llvm::outs());
  return EXIT_SUCCESS;
}
