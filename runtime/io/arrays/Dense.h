// An array whose elements lie in one run of a file.

#ifndef GNNC_RUNTIME_IO_ARRAYS_DENSE_H
#define GNNC_RUNTIME_IO_ARRAYS_DENSE_H

#include "io/Source.h"

namespace gnnc::runtime::io {

struct DenseLayout {
  Stored type = Stored::U8;
  Sizes shape;
  /// Of the first element, or of its row's length.
  uint64_t offset = 0;
  bool isSwapped = false, isFortran = false;
  /// Whether each row of a matrix follows its length, an int32.
  bool hasRowLengths = false;
  bool isText = false;
};

/// Refuses the file unless it ends, at `size`, where the elements do.
void checkExtent(const DenseLayout &layout, uint64_t size, std::string_view name);

SharedSource denseSource(const DenseLayout &layout, SharedFile file);
/// `make` gives the bytes from `container` when elements are first wanted.
SharedSource denseSource(const DenseLayout &layout, SharedFile container, std::string name,
                         std::function<SharedFile()> make);

template <typename Container>
SharedSource vectorSource(std::string name, Stored type, Container elements) {
  DenseLayout layout{type, {std::ssize(elements)}};
  return denseSource(layout, memoryFile(std::move(name), std::move(elements)));
}

} // namespace gnnc::runtime::io

#endif
