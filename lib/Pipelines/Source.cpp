// Reads program text. MLIR's parser recurses, so the nesting is bounded before it starts.

#include "gnnc/Pipelines/Pipelines.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::gnn {

constexpr size_t kMaxSourceBytes = size_t{64} << 20;
constexpr int kMaxNesting = 128;
/// Affine expressions recurse once for each operator, with no brackets to count.
constexpr int kMaxOperators = 1024;

std::optional<std::string> checkSourceLimits(StringRef text) {
  if (text.size() > kMaxSourceBytes)
    return "the program is larger than 64 MiB";
  if (isBytecode(llvm::MemoryBufferRef(text, "")))
    return std::nullopt;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return "the program is in UTF-16; save it as UTF-8";

  int depth = 0, operators = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    char character = text[at];
    if (character == '"') {
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
        at += text[at] == '\\';
    } else if (text.substr(at).starts_with("//")) {
      at = std::min(text.find_first_of("\r\n", at), text.size());
    } else if (text.substr(at).starts_with("->") || text.substr(at).starts_with(">=")) {
      ++at;
    } else if (StringRef("([{<").contains(character)) {
      ++depth;
    } else if (StringRef(")]}>").contains(character)) {
      depth = std::max(depth - 1, 0);
    } else if (StringRef("+-*").contains(character) || text.substr(at).starts_with("div") ||
               text.substr(at).starts_with("mod")) {
      ++operators;
    } else if (StringRef(",:=").contains(character)) {
      operators = 0;
    }
    if (depth > kMaxNesting || operators > kMaxOperators)
      return "the program is nested more than " + std::to_string(kMaxNesting) +
             " deep, or has an expression of more than " + std::to_string(kMaxOperators) +
             " terms, on line " + std::to_string(text.take_front(at).count('\n') + 1);
  }
  return std::nullopt;
}

/// Bytecode is read without recursion, so it is measured afterwards.
static bool isNestedTooDeeply(Operation *root) {
  SmallVector<std::pair<Operation *, int>> open = {{root, 0}};
  while (!open.empty()) {
    auto [op, depth] = open.pop_back_val();
    if (depth > kMaxNesting)
      return true;
    for (Region &region : op->getRegions())
      for (Operation &inner : region.getOps())
        if (inner.getNumRegions() > 0)
          open.emplace_back(&inner, depth + 1);
  }
  return false;
}

OwningOpRef<ModuleOp> parseProgram(StringRef text, StringRef name, MLIRContext &context) {
  if (std::optional<std::string> problem = checkSourceLimits(text)) {
    emitError(FileLineColLoc::get(&context, name, 1, 1)) << *problem;
    return {};
  }
  text.consume_front("\xef\xbb\xbf");
  // The parser needs a terminating NUL, and bytecode may need its resources aligned to a page.
  auto copy =
      llvm::WritableMemoryBuffer::getNewUninitMemBuffer(text.size(), name, llvm::Align(4096));
  llvm::copy(text, copy->getBufferStart());
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(copy), {});
  auto module =
      parseSourceFile<ModuleOp>(sources, ParserConfig(&context, /*verifyAfterParse=*/false));
  if (module && isNestedTooDeeply(*module)) {
    module->emitError() << "the program is nested more than " << kMaxNesting << " deep";
    return {};
  }
  return module && succeeded(verify(*module)) ? std::move(module) : nullptr;
}

} // namespace mlir::gnn
