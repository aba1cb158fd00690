// The command-line tools. They live in the library so that a wheel holds MLIR once.

#include "Session.h"
#include "base/Draft.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/Timing.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

using Work = function_ref<LogicalResult(const llvm::MemoryBuffer &, raw_ostream &)>;

static std::error_code writeFile(StringRef path, StringRef contents) {
  std::error_code error;
  llvm::raw_fd_ostream file(path, error);
  if (error)
    return error;
  file << contents;
  file.close();
  error = file.error();
  file.clear_error();
  return error;
}

static std::error_code replaceFile(const std::string &path, StringRef contents) {
  namespace fs = std::filesystem;
  std::error_code error;
  // A pipe or a device is written to, not replaced.
  if (fs::exists(path, error) && !fs::is_regular_file(path, error))
    return writeFile(path, contents);
  fs::path target = fs::weakly_canonical(path, error);
  if (error)
    return error;
  gnnc::runtime::io::Draft draft(target);
  if (draft.error())
    return {draft.error(), std::generic_category()};
  if ((error = writeFile(draft.path(), contents)))
    return error;
  draft.copyPermissions();
  return {draft.commit(), std::generic_category()};
}

/// Runs `work` from one file to another, which is left as it was unless the work succeeds.
static int runTool(StringRef inputName, StringRef outputName, Work work) {
  auto fail = [](const Twine &message) {
    llvm::WithColor::error() << message << "\n";
    return EXIT_FAILURE;
  };
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputName, &error);
  if (!input)
    return fail(error);
  if (std::optional<std::string> problem = gnn::checkSourceLimits(input->getBuffer()))
    return fail(inputName + ": " + *problem);

  if (outputName == "-")
    return succeeded(work(*input, llvm::outs())) ? EXIT_SUCCESS : EXIT_FAILURE;
  std::string contents;
  llvm::raw_string_ostream output(contents);
  if (failed(work(*input, output)))
    return EXIT_FAILURE;
  std::error_code problem = replaceFile(outputName.str(), contents);
  return problem ? fail("'" + outputName + "': " + problem.message()) : EXIT_SUCCESS;
}

static void printVersion(raw_ostream &stream) {
  stream << "gnnc " GNNC_VERSION ", with LLVM " LLVM_VERSION_STRING "\n";
}

int gnnc_opt_main(int argc, char **argv) {
  llvm::cl::SetVersionPrinter(printVersion);
  DialectRegistry registry;
  gnn::registerDialects(registry);
  gnn::registerPassesAndPipelines();
  auto [inputName, outputName] =
      registerAndParseCLIOptions(argc, argv, "gnn-opt: runs gnnc's passes", registry);
  return runTool(inputName, outputName, [&](const llvm::MemoryBuffer &input, raw_ostream &output) {
    StringRef text = input.getBuffer();
    text.consume_front("\xef\xbb\xbf");
    return MlirOptMain(output, llvm::MemoryBuffer::getMemBuffer(text, input.getBufferIdentifier()),
                       registry, MlirOptMainConfig::createFromCLOptions());
  });
}

int gnnc_compile_main(int argc, char **argv) {
  namespace cl = llvm::cl;
  cl::OptionCategory category("gnn-compile options");
  cl::opt<std::string> inputName(cl::Positional, cl::desc("<program.mlir>"), cl::Required,
                                 cl::cat(category));
  cl::opt<std::string> outputName("o", cl::desc("Output file"), cl::init("-"), cl::cat(category));
  cl::list<std::string> targets(
      "target",
      cl::desc("One or more of sm_NN, sm_NNa, cpu (the default), x86-64-vN, simt and reference"),
      cl::CommaSeparated, cl::cat(category));
  cl::opt<std::string> stage(
      "stage", cl::desc("Print a stage, such as fused or assembly, instead of an artifact"),
      cl::cat(category));
  cl::opt<std::string> schedule("schedule", cl::desc("Options of --gnn-schedule"),
                                cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter(printVersion);
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::ParseCommandLineOptions(argc, argv, "gnn-compile: compiles a program in the gnn dialect\n");
  std::string target = targets.empty() ? "cpu" : llvm::join(targets, ",");
  auto configure = [](PassManager &passes) {
    applyDefaultTimingPassManagerCLOptions(passes);
    return applyPassManagerCLOptions(passes);
  };

  return runTool(inputName, outputName,
                 [&](const llvm::MemoryBuffer &input, raw_ostream &output) -> LogicalResult {
                   if (stage.empty() && output.is_displayed()) {
                     llvm::WithColor::error()
                         << "an artifact is binary; name a file with -o, or pick a --stage\n";
                     return failure();
                   }
                   gnnc_compile_request_t request{input.getBufferStart(), input.getBufferSize(),
                                                  inputName.c_str(),      target.c_str(),
                                                  stage.c_str(),          schedule.c_str()};
                   gnnc_bytes_t result;
                   bool compiled = gnn::compileRequest(request, &result, configure) == GNNC_OK;
                   (compiled ? output : llvm::errs()) << StringRef(result.data, result.size);
                   gnnc_bytes_free(&result);
                   return success(compiled);
                 });
}
