#include "io/arrays/Vectors.h"

#include "io/arrays/Dense.h"

#include <algorithm>
#include <cstring>

namespace gnnc::runtime::io {
namespace {

struct VectorFormat {
  std::string_view suffix;
  Stored type;
};

constexpr std::array<VectorFormat, 9> kVectorFormats = {{{".fvecs", Stored::F32},
                                                         {".ivecs", Stored::I32},
                                                         {".bvecs", Stored::U8},
                                                         {".fbin", Stored::F32},
                                                         {".f16bin", Stored::F16},
                                                         {".hbin", Stored::F16},
                                                         {".ibin", Stored::I32},
                                                         {".u8bin", Stored::U8},
                                                         {".i8bin", Stored::I8}}};

const VectorFormat *vectorFormatOf(std::string_view name) {
  const auto *found = std::ranges::find_if(kVectorFormats, [&](const VectorFormat &each) {
    return std::ranges::equal(name.substr(name.size() - std::min(name.size(), each.suffix.size())),
                              each.suffix, {}, [](unsigned char c) { return std::tolower(c); });
  });
  return found == kVectorFormats.end() ? nullptr : found;
}

template <size_t count>
std::array<uint32_t, count> leadingWords(const File &file) {
  std::array<uint32_t, count> words{};
  file.read(0, {reinterpret_cast<char *>(words.data()), sizeof words});
  return words;
}

} // namespace

bool hasVectorSuffix(std::string_view name) { return vectorFormatOf(name) != nullptr; }

SharedSource openVectors(const SharedFile &file) {
  const VectorFormat *kind = vectorFormatOf(file->name);
  if (!kind)
    return nullptr;
  if (kind->suffix.ends_with("bin")) {
    auto [rows, width] = leadingWords<2>(*file);
    return denseSource({kind->type, {rows, width}, 8}, file);
  }
  auto [width] = leadingWords<1>(*file);
  uint64_t rowBytes = 4 + width * format::describe(kind->type).bytes;
  expect(width > 0 && rowBytes <= kLargestTile, file->name, "the row at offset 0 claims ",
         static_cast<int32_t>(width), " elements");
  expect(file->size % rowBytes == 0, file->name, "it is truncated or damaged: its rows take ",
         rowBytes, " bytes each, but the one at offset ", file->size / rowBytes * rowBytes, " has ",
         file->size % rowBytes);
  return denseSource({.type = kind->type,
                      .shape = {static_cast<int64_t>(file->size / rowBytes), width},
                      .hasRowLengths = true},
                     file);
}

} // namespace gnnc::runtime::io
