#include "io/graphs/Text.h"

#include "io/Codecs.h"
#include "io/arrays/Open.h"

#include <algorithm>
#include <iconv.h>

namespace gnnc::runtime::io {

static Buffer<char> fromUtf16(Buffer<char> &wide, std::string_view name) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1))
    failOn("convert the UTF-16 of", std::string(name), errno);
  std::unique_ptr<void, int (*)(iconv_t)> owner(converter, iconv_close);
  Buffer<char> text(wide.size() / 2 * 3);
  char *from = wide.data(), *to = text.data();
  size_t fromLeft = wide.size(), toLeft = text.size();
  iconv(converter, &from, &fromLeft, &to, &toLeft);
  expect(fromLeft == 0, name, "its UTF-16 is damaged at offset ", wide.size() - fromLeft);
  text.resize(text.size() - toLeft);
  return text;
}

Buffer<char> readText(const File &file) {
  constexpr size_t kSniffed = 1 << 16;
  auto isUtf16 = [](std::string_view head) {
    return head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff");
  };
  auto checkIsText = [&](std::string_view head) {
    refuseForeign(head, file.name);
    size_t zero = head.substr(0, kSniffed).find('\0');
    expect(zero == head.npos || isGzip(head) || isUtf16(head), file.name,
           "it is not a graph that gnnc reads, nor text: it has a zero byte at offset ", zero);
  };
  checkIsText(file.head(kSniffed));

  Buffer<char> text = file.read(0, file.size);
  if (isGzip(textOf(text))) {
    text = gunzip(textOf(text), file.name);
    checkIsText(textOf(text));
  }
  if (isUtf16(textOf(text)))
    text = fromUtf16(text, file.name);
  if (textOf(text).starts_with("\xef\xbb\xbf"))
    text.erase(text.begin(), text.begin() + 3);
  // Old Macs, and Excel on new ones, end lines so.
  std::string_view head = textOf(text).substr(0, kSniffed);
  if (head.find('\n') == head.npos)
    std::ranges::replace(text, '\r', '\n');
  if (text.empty() || text.back() != '\n')
    text.push_back('\n');
  return text;
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char &letter : result)
    letter = static_cast<char>(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
  return result;
}

} // namespace gnnc::runtime::io
