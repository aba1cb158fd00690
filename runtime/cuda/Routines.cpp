#include "cuda/Routines.h"

#include "base/Guard.h"
#include "cuda/Cudnn.h"

#include <algorithm>

namespace gnnc::runtime::cuda {

const Routine *findRoutine(std::string_view name) {
  std::span<const Routine> routines = cudnnRoutines();
  auto found = std::ranges::find(routines, name, &Routine::name);
  return found == routines.end() ? nullptr : &*found;
}

} // namespace gnnc::runtime::cuda

gnnc_status_t gnnc_routine_check(const char *name, int device) {
  using namespace gnnc::runtime;
  return guarded([&] {
    const cuda::Routine *routine = cuda::findRoutine(&given(name, "name"));
    require(routine != nullptr, "there is no routine named ", name);
    routine->prepare(device);
  });
}
