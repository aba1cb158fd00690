// Carries a call's arrays into the reference interpreter, and its results out.

#include "Session.h"
#include "format/Artifact_generated.h"
#include "format/Envelope.h"
#include "gnnc/Reference/Interpreter.h"

namespace mlir::gnn::reference {

namespace format = gnnc::format;

static const llvm::fltSemantics *semanticsOf(gnnc_dtype_t dtype) {
  const std::array formats = {&APFloat::IEEEhalf(), &APFloat::BFloat(), &APFloat::IEEEsingle(),
                              &APFloat::IEEEdouble()};
  return dtype <= GNNC_FLOAT64 ? formats[dtype] : nullptr;
}

static unsigned bytesOf(gnnc_dtype_t dtype) { return std::array{2, 2, 4, 8, 1, 4, 8, 1, 1}[dtype]; }

static Tensor read(const gnnc_tensor_t &tensor) {
  Tensor elements(llvm::product_of(ArrayRef(tensor.shape, tensor.rank)));
  unsigned bytes = bytesOf(tensor.dtype);
  for (auto [index, element] : llvm::enumerate(elements)) {
    if (gnnc::shouldStop())
      break;
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const char *>(tensor.data) + index * bytes, bytes);
    APInt bits(8 * bytes, word);
    if (const llvm::fltSemantics *semantics = semanticsOf(tensor.dtype))
      element.real = APFloat(*semantics, bits).convertToDouble();
    else if (tensor.dtype == GNNC_UINT8)
      element.integer = static_cast<int64_t>(word);
    else
      element.integer = tensor.dtype == GNNC_BOOL ? bits.getBoolValue() : bits.getSExtValue();
  }
  return elements;
}

static void write(const Tensor &elements, const gnnc_tensor_t &tensor) {
  unsigned bytes = bytesOf(tensor.dtype);
  for (auto [index, element] : llvm::enumerate(elements)) {
    if (gnnc::shouldStop())
      break;
    uint64_t word = element.integer;
    if (const llvm::fltSemantics *semantics = semanticsOf(tensor.dtype)) {
      APFloat number(element.real);
      bool losesInfo = false;
      number.convert(*semantics, APFloat::rmNearestTiesToEven, &losesInfo);
      word = number.bitcastToAPInt().getZExtValue();
    }
    std::memcpy(static_cast<char *>(tensor.data) + index * bytes, &word, bytes);
  }
}

/// A graph's ports come in the order offsets, neighbours, edge ids, and each refines its edges.
static void receive(format::Part part, Tensor elements, Argument &argument) {
  if (part == format::Part::Data || part == format::Part::Scalar) {
    argument = std::move(elements);
  } else if (part == format::Part::Offsets) {
    Graph &edges = argument.emplace<Graph>();
    for (int64_t dst = 0; dst + 1 < std::ssize(elements); ++dst)
      for (int64_t position = elements[dst].integer; position < elements[dst + 1].integer;
           ++position)
        edges.push_back({position, 0, dst});
  } else {
    for (auto [edge, element] : llvm::zip(std::get<Graph>(argument), elements))
      (part == format::Part::Neighbours ? edge.src : edge.id) = element.integer;
  }
}

static LogicalResult call(std::string_view bytes, StringRef name, const int64_t *sizes,
                          const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                          MLIRContext &context) {
  Location nowhere = UnknownLoc::get(&context);
  std::string_view payload;
  if (std::string problem = format::kArtifactEnvelope.open(bytes, payload); !problem.empty())
    return emitError(nowhere) << "cannot read the artifact: " << problem;
  std::vector<uint8_t> aligned(payload.begin(), payload.end());
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  const format::Variant *variant = nullptr;
  if (format::VerifyArtifactBuffer(verifier))
    for (const format::Variant *each : *format::GetArtifact(aligned.data())->variants())
      if (each->backend() == format::Backend::Reference)
        variant = each;
  if (!variant)
    return emitError(nowhere, "this is not an artifact for the reference target");

  OwningOpRef<ModuleOp> module =
      parseProgram(variant->text()->string_view(), "<artifact>", context);
  auto function = module ? module->lookupSymbol<func::FuncOp>(name) : nullptr;
  auto signature =
      llvm::find_if(*variant->functions(), [&](const auto *f) { return f->name()->str() == name; });
  if (!function || signature == variant->functions()->end())
    return emitError(nowhere) << "the artifact has no function '" << name << "'";

  llvm::StringMap<int64_t> sizesByName;
  for (const flatbuffers::String *size : *signature->sizes())
    sizesByName[size->string_view()] = *sizes++;
  std::vector<Argument> arguments(function.getNumArguments());
  for (const format::Port *port : *signature->inputs())
    receive(port->part(), read(*inputs++), arguments[port->index()]);
  if (gnnc::shouldStop())
    return failure();

  FailureOr<std::vector<Tensor>> results = interpret(function, sizesByName, std::move(arguments));
  if (failed(results))
    return failure();
  for (const Tensor &result : *results)
    write(result, *outputs++);
  return success();
}

} // namespace mlir::gnn::reference

gnnc_status_t gnnc_interpret(const void *artifact, size_t size, const char *function,
                             const int64_t *sizes, const gnnc_tensor_t *inputs,
                             const gnnc_tensor_t *outputs, gnnc_bytes_t *diagnostics) {
  using namespace mlir;
  if (diagnostics)
    *diagnostics = {};
  if (!artifact || !function || !diagnostics)
    return GNNC_INVALID_ARGUMENT;
  auto work = [&](MLIRContext &context) -> FailureOr<std::string> {
    if (failed(gnn::reference::call({static_cast<const char *>(artifact), size}, function, sizes,
                                    inputs, outputs, context)))
      return failure();
    return std::string();
  };
  return gnn::runSession(diagnostics, gnnc::OnStop::Wait, work);
}
