// What is left of a float after whole multiples of something, exactly, however large the float is.

#ifndef GNNC_LIB_KERNELS_BUILDER_REMAINDERS_H
#define GNNC_LIB_KERNELS_BUILDER_REMAINDERS_H

#include "Real.h"

namespace mlir::gnn::real {

/// As C's `fmod`.
Real truncatedRemainder(Real dividend, Real divisor);

/// An angle as whole circles, `turns * pi / 2` and `rest`. `turns` is 0 to 3.
struct QuarterTurns {
  Real turns, rest;
};
QuarterTurns inQuarterTurns(Real angle);

} // namespace mlir::gnn::real

#endif
