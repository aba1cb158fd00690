#include "io/arrays/Npy.h"

#include "base/Tensor.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

namespace gnnc::runtime::io {
namespace {

/// In the order of `Stored`, without the byte order.
constexpr std::array<std::string_view, 13> kCodes = {"f2", "V2", "f4", "f8", "b1", "i4", "i8",
                                                     "i1", "u1", "i2", "u2", "u4", "u8"};

/// The header: a Python dict with three known keys.
class Header {
public:
  Header(std::string_view text, std::string_view name) : rest(text), name(name) {
    std::set<std::string_view> keys;
    expect(take("{"));
    for (bool more = true; !take("}"); more = take(",")) {
      std::string_view key = quoted();
      expect(more && keys.insert(key).second && take(":"));
      if (key == "descr")
        readType();
      else if (key == "shape")
        readShape();
      else
        expect(key == "fortran_order" && ((layout.isFortran = take("True")) || take("False")));
    }
    expect(keys.size() == 3 && take("") && rest.empty());
  }

  DenseLayout layout;

private:
  void expect(bool condition) const { io::expect(condition, name, "its header is malformed"); }

  bool take(std::string_view word) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \n"), rest.size()));
    bool isNext = rest.starts_with(word);
    rest.remove_prefix(isNext ? word.size() : 0);
    return isNext;
  }

  std::string_view quoted() {
    size_t end = take("'") ? rest.find('\'') : take("\"") ? rest.find('"') : rest.npos;
    expect(end != rest.npos);
    std::string_view text = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    return text;
  }

  void readType() {
    io::expect(!take("["), name, "it holds records, but must hold numbers");
    parseNumpyType(quoted(), layout, name);
  }

  void readShape() {
    Sizes &shape = layout.shape;
    expect(take("("));
    for (bool more = true; !take(")"); more = take(",")) {
      io::expect(shape.size() < GNNC_MAX_RANK, name, "it has more than ", GNNC_MAX_RANK, " axes");
      auto [end, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
      expect(more && error == std::errc() && shape.back() >= 0);
      rest.remove_prefix(end - rest.data());
      // Python 2 marked long integers.
      take("L");
    }
  }

  std::string_view rest, name;
};

} // namespace

void parseNumpyType(std::string_view code, DenseLayout &layout, std::string_view name) {
  expect(code.find_first_of("<>|=") == 0, name, "its header is malformed");
  const auto *found = std::ranges::find(kCodes, code.substr(1));
  expect(!code.substr(1).starts_with('O'), name,
         "it holds pickled Python objects, which gnnc never loads");
  expect(found != kCodes.end(), name, "it has the type ", excerpt(code),
         ", but gnnc reads only floats of 16 to 64 bits, integers and bools");
  layout.type = static_cast<Stored>(found - kCodes.begin());
  layout.isSwapped = code[0] == '>';
}

DenseLayout parseNpyHeader(std::string_view head, std::string_view name) {
  expect(head.starts_with(kNpyMagic), name, "it is not a .npy file");
  expect(head.size() >= 12, name, "it is truncated at offset ", head.size());
  int version = static_cast<unsigned char>(head[6]);
  expect(version >= 1 && version <= 3 && head[7] == 0, name,
         "it has an unknown version of the .npy format");
  size_t start = version == 1 ? 10 : 12, length = 0;
  std::memcpy(&length, &head[8], start - 8);
  expect(start + length <= kLongestNpyHeader, name, "its header claims ", length,
         " bytes, but may have at most ", kLongestNpyHeader - start);
  expect(start + length <= head.size(), name, "it is truncated at offset ", head.size());
  DenseLayout layout = Header(head.substr(start, length), name).layout;
  layout.offset = start + length;
  return layout;
}

std::string printNpyHeader(const gnnc_tensor_t &array) {
  std::string header = concat("{'descr': '", elementBytes(array.dtype) == 1 ? "|" : "<",
                              kCodes.at(array.dtype), "', 'fortran_order': False, 'shape': (");
  for (int64_t size : shapeOf(array))
    header += std::to_string(size) + ", ";
  header += ")}";
  // The data begin at a multiple of 64 bytes, after 10 bytes, the header and a newline.
  header.append(63 - (10 + header.size()) % 64, ' ').push_back('\n');
  std::string contents(kNpyMagic);
  contents.append({1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)});
  return contents.append(header);
}

SharedSource openNpy(SharedFile file) {
  DenseLayout layout = parseNpyHeader(file->head(kLongestNpyHeader), file->name);
  return denseSource(layout, std::move(file));
}

} // namespace gnnc::runtime::io
