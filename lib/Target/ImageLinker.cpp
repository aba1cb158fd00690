// Links host code into a flat image, so that the runtime needs no linker.

#include "Codegen.h"

#include "llvm/ExecutionEngine/JITLink/JITLink.h"
#include "llvm/ExecutionEngine/JITLink/x86_64.h"
#include "llvm/Support/xxhash.h"

namespace mlir::gnn {
namespace {

using namespace llvm::jitlink;
using gnnc::format::ImageT;
using gnnc::format::SymbolT;

constexpr uint64_t kPageBytes = 4096;

/// Imports get an address that nothing is near, so that every use goes through a table entry.
constexpr llvm::orc::ExecutorAddr kFarAway(uint64_t{1} << 62);

std::unique_ptr<SymbolT> symbolAt(StringRef name, uint64_t offset) {
  auto symbol = std::make_unique<SymbolT>();
  symbol->name = name.str();
  symbol->offset = offset;
  return symbol;
}

/// JITLink lays blocks out by address, and gives all stubs and table entries the same one. So that
/// artifacts repeat, this orders them by the import that they lead to.
llvm::Error orderTables(LinkGraph &graph) {
  for (llvm::jitlink::Block *block : graph.blocks()) {
    if (!block->getSection().getName().starts_with("$__"))
      continue;
    Symbol *target = &block->edges().begin()->getTarget();
    if (!target->hasName() && !target->getBlock().edges_empty())
      target = &target->getBlock().edges().begin()->getTarget();
    if (target->hasName())
      block->setAddress(llvm::orc::ExecutorAddr(llvm::xxh3_64bits(*target->getName()) / 2));
  }
  return llvm::Error::success();
}

/// Links in this process's memory, and copies the result out. JITLink calls back before `link`
/// returns.
class ImageContext : public JITLinkContext {
public:
  ImageContext(JITLinkMemoryManager &memory, ImageT &image, std::string &failure)
      : JITLinkContext(nullptr), memory(memory), image(image), failure(failure) {}

  JITLinkMemoryManager &getMemoryManager() override { return memory; }
  void notifyFailed(llvm::Error error) override { failure = llvm::toString(std::move(error)); }
  llvm::Error notifyResolved(LinkGraph &) override { return llvm::Error::success(); }

  void notifyFinalized(JITLinkMemoryManager::FinalizedAlloc allocation) override {
    llvm::consumeError(memory.deallocate(std::move(allocation)));
  }

  void lookup(const LookupMap &symbols,
              std::unique_ptr<JITLinkAsyncLookupContinuation> next) override {
    AsyncLookupResult addresses;
    for (const auto &[name, flags] : symbols)
      addresses[name] = {kFarAway, llvm::JITSymbolFlags::Exported};
    next->run(std::move(addresses));
  }

  llvm::Error modifyPassConfig(LinkGraph &, PassConfiguration &passes) override {
    passes.PostPrunePasses.emplace_back(orderTables);
    passes.PostFixupPasses.emplace_back([this](LinkGraph &graph) { return copyOut(graph); });
    return llvm::Error::success();
  }

private:
  llvm::Error copyOut(LinkGraph &graph) {
    uint64_t base = UINT64_MAX;
    for (llvm::jitlink::Block *block : graph.blocks())
      base = std::min(base, llvm::alignDown(block->getAddress().getValue(), kPageBytes));

    for (llvm::jitlink::Block *block : graph.blocks()) {
      uint64_t offset = block->getAddress().getValue() - base;
      image.bytes.resize(std::max(image.bytes.size(), offset + block->getSize()));
      if (!block->isZeroFill())
        llvm::copy(block->getContent(), image.bytes.data() + offset);
      for (llvm::jitlink::Edge &edge : block->edges()) {
        if (edge.getKind() != x86_64::Pointer64)
          continue;
        if (!edge.getTarget().isExternal())
          return llvm::createStringError("the code is not position-independent");
        image.imports.push_back(symbolAt(*edge.getTarget().getName(), offset + edge.getOffset()));
      }
    }
    for (Symbol *symbol : graph.defined_symbols())
      if (symbol->getScope() == Scope::Default && symbol->isCallable())
        image.exports.push_back(
            symbolAt(*symbol->getName(), symbol->getAddress().getValue() - base));

    // JITLink's sets are ordered by address in this process, and artifacts should repeat.
    for (auto *symbols : {&image.imports, &image.exports})
      llvm::sort(*symbols, [](const auto &a, const auto &b) { return a->offset < b->offset; });
    return llvm::Error::success();
  }

  JITLinkMemoryManager &memory;
  ImageT &image;
  std::string &failure;
};

} // namespace

llvm::Expected<std::unique_ptr<ImageT>> linkImage(StringRef object) {
  // `link` destroys the graph while it still holds some of the names, so their pool must outlive
  // it.
  auto names = std::make_shared<llvm::orc::SymbolStringPool>();
  auto graph = createLinkGraphFromObject({object, "kernels"}, names);
  if (!graph)
    return graph.takeError();
  InProcessMemoryManager memory(kPageBytes);
  auto image = std::make_unique<ImageT>();
  std::string failure;
  link(std::move(*graph), std::make_unique<ImageContext>(memory, *image, failure));
  if (!failure.empty())
    return llvm::createStringError(failure);
  return image;
}

} // namespace mlir::gnn
