#ifndef GNNC_RUNTIME_EXEC_STEPS_H
#define GNNC_RUNTIME_EXEC_STEPS_H

#include "exec/Function.h"
#include "task/Sink.h"

namespace gnnc::runtime {

/// Pours the tasks of a call whose arguments have been checked.
Sink::Id pourSteps(const Code &code, const format::FunctionT &function, const Arguments &arguments,
                   const gnnc_context_t &context, Sink &sink);

} // namespace gnnc::runtime

#endif
