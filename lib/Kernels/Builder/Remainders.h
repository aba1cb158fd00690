// Exact remainders of floats of any size: `fmod`, and the argument reduction of sine and cosine.

#ifndef GNNC_LIB_KERNELS_BUILDER_REMAINDERS_H
#define GNNC_LIB_KERNELS_BUILDER_REMAINDERS_H

#include "Real.h"

namespace mlir::gnn::real {

/// As C's `fmod`.
Real truncatedRemainder(Real dividend, Real divisor);

/// An angle as `turns * pi / 2 + rest`, modulo 2 pi. `turns` is 0 to 3.
struct QuarterTurns {
  Real turns, rest;
};
QuarterTurns inQuarterTurns(Real angle);

} // namespace mlir::gnn::real

#endif
