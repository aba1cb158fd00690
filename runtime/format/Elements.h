// The types of elements, in memory and in files.

#ifndef GNNC_RUNTIME_FORMAT_ELEMENTS_H
#define GNNC_RUNTIME_FORMAT_ELEMENTS_H

#include <array>
#include <cstdint>
#include <string_view>

namespace gnnc::format {

/// Those of gnnc_dtype_t in its order, and then those that only files have.
enum class Stored : uint8_t { F16, BF16, F32, F64, Bool, I32, I64, I8, U8, I16, U16, U32, U64 };

struct ElementType {
  enum Kind : uint8_t { Float, Signed, Unsigned, Bool };

  std::string_view name;
  Kind kind;
  int64_t bytes;
};

constexpr int kTypesInMemory = 9;
inline constexpr std::array<ElementType, 13> kElementTypes = {
    {{"float16", ElementType::Float, 2},
     {"bfloat16", ElementType::Float, 2},
     {"float32", ElementType::Float, 4},
     {"float64", ElementType::Float, 8},
     {"bool", ElementType::Bool, 1},
     {"int32", ElementType::Signed, 4},
     {"int64", ElementType::Signed, 8},
     {"int8", ElementType::Signed, 1},
     {"uint8", ElementType::Unsigned, 1},
     {"int16", ElementType::Signed, 2},
     {"uint16", ElementType::Unsigned, 2},
     {"uint32", ElementType::Unsigned, 4},
     {"uint64", ElementType::Unsigned, 8}}};

/// Of a `Stored` or a gnnc_dtype_t.
template <typename Code>
constexpr const ElementType &describe(Code code) {
  return kElementTypes.at(static_cast<size_t>(code));
}

/// A load may round a number to a float, but drops no fraction and makes no truth of a number.
constexpr bool isConvertible(const ElementType &from, const ElementType &to) {
  return to.kind == ElementType::Bool
             ? from.kind == ElementType::Bool
             : to.kind == ElementType::Float || from.kind != ElementType::Float;
}

} // namespace gnnc::format

#endif
