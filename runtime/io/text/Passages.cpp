#include "io/text/Passages.h"

#include "cpu/Threads.h"

#include <algorithm>

namespace gnnc::runtime::io {
namespace {

/// Counts of one byte vectorise best.
size_t countOf(std::string_view text, char wanted) {
  constexpr size_t kRun = 192;
  size_t total = 0;
  for (; !text.empty(); text.remove_prefix(std::min(kRun, text.size()))) {
    uint8_t inRun = 0;
    for (char letter : text.substr(0, kRun))
      inRun += letter == wanted;
    total += inRun;
  }
  return total;
}

struct TextBlock {
  /// Up to its last line break, or 0 if it has none.
  size_t bytes = 0, lines = 0, quotes = 0;
  size_t laterQuotes = 0;
};

} // namespace

Buffer<char> Passage::read(const File &file) const {
  Buffer<char> text(bytes + 1);
  file.read(offset, std::span(text).first(bytes));
  text.back() = '\n';
  text.resize(text.size() - (text[bytes - 1] == '\n'));
  return text;
}

std::vector<Passage> cutIntoPassages(const File &file, uint64_t offset) {
  constexpr uint64_t kBlockBytes = 256 << 10;
  std::vector<TextBlock> blocks((file.size - offset + kBlockBytes - 1) / kBlockBytes);
  parallelForChecked(std::ssize(blocks), [&](uint64_t at) {
    uint64_t start = offset + at * kBlockBytes;
    Buffer<char> stored = file.read(start, std::min(kBlockBytes, file.size - start));
    std::string_view text = textOf(stored);
    size_t end = text.rfind('\n') + 1, quote = std::min(text.find('"'), end);
    blocks[at] = {end, countOf(text, '\n'), countOf(text.substr(quote, end - quote), '"'),
                  countOf(text.substr(end), '"')};
  });

  std::vector<Passage> passages;
  Passage next{offset};
  for (size_t at = 0, quotes = 0; at < blocks.size(); quotes += blocks[at++].laterQuotes) {
    next.lines += blocks[at].lines;
    quotes += blocks[at].quotes;
    // After an odd number of quotes, a line break may be inside a field.
    if (blocks[at].bytes == 0 || quotes % 2 != 0)
      continue;
    next.bytes = offset + at * kBlockBytes + blocks[at].bytes - next.offset;
    passages.push_back(next);
    next = {next.offset + next.bytes, 0, next.linesBefore + next.lines};
  }
  // The last line may have no break.
  if (next.offset < file.size)
    passages.push_back({next.offset, file.size - next.offset, next.linesBefore, next.lines + 1});
  return passages;
}

} // namespace gnnc::runtime::io
