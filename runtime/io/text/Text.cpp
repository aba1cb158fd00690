#include "io/text/Text.h"

#include <algorithm>
#include <iconv.h>

namespace gnnc::runtime::io {

/// Names the format, if it is a well-known one that gnnc does not read.
static void refuseForeign(std::string_view head, std::string_view name) {
  expect(!(head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5), name,
         "it is a pickle, which gnnc never loads");
  constexpr std::array<std::pair<std::string_view, const char *>, 4> kForeign = {
      {{"\x89HDF", "HDF5"},
       {"PAR1\x15", "Parquet"},
       {"MATLAB 5", "MATLAB"},
       {"\xd0\xcf\x11\xe0", "Microsoft Office"}}};
  for (auto [magic, format] : kForeign)
    expect(!head.starts_with(magic), name, "it is a ", format,
           " file, which gnnc does not read; convert it");
}

/// Returns the offset of the first byte that is not in this encoding, and then changes nothing.
static std::optional<size_t> convertToUtf8(Buffer<char> &bytes, const char *encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  require(converter != reinterpret_cast<iconv_t>(-1), "iconv does not know the encoding ",
          excerpt(encoding));
  std::unique_ptr<void, int (*)(iconv_t)> owner(converter, iconv_close);
  Buffer<char> text(3 * bytes.size() + 4);
  char *from = bytes.data(), *to = text.data();
  size_t fromLeft = bytes.size(), toLeft = text.size();
  iconv(converter, &from, &fromLeft, &to, &toLeft);
  if (fromLeft > 0)
    return bytes.size() - fromLeft;
  iconv(converter, nullptr, nullptr, &to, &toLeft);
  text.resize(text.size() - toLeft);
  bytes = std::move(text);
  return std::nullopt;
}

static bool isAscii(std::string_view text) {
  unsigned char bits = 0;
  for (unsigned char letter : text)
    bits |= letter;
  return bits < 0x80;
}

/// As old Macs do, and Excel on new ones, though a quoted field may hold '\n'.
static bool endsLinesWithReturns(std::string_view start) {
  auto returns = std::ranges::count(start, '\r'), feeds = std::ranges::count(start, '\n');
  return feeds == 0 ? returns > 0 : returns > 2 * feeds + 2;
}

Text readText(const File &file, const char *encoding, bool needsLetters, uint64_t mostBytes) {
  constexpr size_t kSniffed = 1 << 16;
  std::string head = file.head(kSniffed);
  refuseForeign(head, file.name);
  if (!encoding && (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")))
    encoding = head.substr(2, 2) == std::string(2, '\0') ? "UTF-32" : "UTF-16";
  expect(encoding || head.find('\0') == head.npos, file.name,
         "it is in no format that gnnc reads, and is not text: it has a zero byte at offset ",
         head.find('\0'));

  bool mayCut = !encoding && !needsLetters && mostBytes < file.size &&
                head.find('\n') < mostBytes && !endsLinesWithReturns(head);
  Text text{file.read(0, mayCut ? mostBytes : file.size)};
  Buffer<char> &bytes = text.bytes;
  if (mayCut)
    bytes.resize(text.cutAt = textOf(bytes).rfind('\n') + 1);
  // Detectors that guess by statistics misread lists of names, even some in UTF-8.
  text.isAssumedWindows =
      !encoding && needsLetters && !isAscii(textOf(bytes)) && convertToUtf8(bytes, "UTF-8");
  encoding = text.isAssumedWindows ? "WINDOWS-1252" : encoding;
  if (std::optional<size_t> fault = encoding ? convertToUtf8(bytes, encoding) : std::nullopt)
    refuse(file.name, "it is not ", text.isAssumedWindows ? "UTF-8 or " : "", encoding,
           " at offset ", *fault, "; if it is not damaged, give its encoding");

  if (textOf(bytes).starts_with("\xef\xbb\xbf"))
    bytes.erase(bytes.begin(), bytes.begin() + 3);
  if (!mayCut && endsLinesWithReturns(textOf(bytes).substr(0, kSniffed)))
    std::ranges::replace(bytes, '\r', '\n');
  if (bytes.empty() || bytes.back() != '\n')
    bytes.push_back('\n');
  return text;
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char &letter : result)
    letter = static_cast<char>(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
  return result;
}

} // namespace gnnc::runtime::io
