// NumPy's .npy format, versions 1 to 3.

#ifndef GNNC_RUNTIME_IO_ARRAYS_NPY_H
#define GNNC_RUNTIME_IO_ARRAYS_NPY_H

#include "io/arrays/Dense.h"

namespace gnnc::runtime::io {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kLongestNpyHeader = 16384;

/// `head` is a file's first bytes, up to the longest header.
DenseLayout parseNpyHeader(std::string_view head, std::string_view name);

/// bfloat16 is stored as two raw bytes, as NumPy stores that of ml_dtypes.
std::string printNpyHeader(const gnnc_tensor_t &array);

SharedSource openNpy(SharedFile file);

/// A type as NumPy writes it, such as "<f4". Sets the layout's type and byte order.
void parseNumpyType(std::string_view code, DenseLayout &layout, std::string_view name);

} // namespace gnnc::runtime::io

#endif
