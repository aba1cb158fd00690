// What the handles of gnnc/io.h hold.

#ifndef GNNC_RUNTIME_API_IO_H
#define GNNC_RUNTIME_API_IO_H

#include "gnnc/io.h"
#include "io/Source.h"

struct gnnc_array_file {
  gnnc::runtime::io::SharedSource source;
  gnnc_tensor_t tensor{};
};

namespace gnnc::runtime::io {

template <typename Options>
Options orDefault(const Options *options) {
  return options ? *options : Options{};
}

} // namespace gnnc::runtime::io

#endif
