// A thread's way to a GPU: it reads into one pinned slot while the other is uploaded and decoded.

#ifndef GNNC_RUNTIME_IO_GPU_RINGLANE_H
#define GNNC_RUNTIME_IO_GPU_RINGLANE_H

#include "io/Load.h"
#include "io/gpu/Device.h"

namespace gnnc::runtime::io {

/// The pinned memory of a slot. A larger tile makes it grow until the load ends.
constexpr int64_t kSlotBytes = 5 << 20;

/// Null if the device decodes the part's tiles, or nothing has to.
const char *whyDecodedOnHost(const Part &part, Device &device, const gnnc_read_options_t &options);

BatchLimits ringLimits(const Part &part);
/// Fewer for large tiles, so that their slots pin a bounded amount.
int mostRingLanes(const Part &part);

std::unique_ptr<Lane> makeRingLane(Device &device, const gnnc_read_options_t &options,
                                   Tally &tally);

} // namespace gnnc::runtime::io

#endif
