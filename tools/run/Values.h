// The values that gnn-run takes from its command line and from files, and gives back.

#ifndef GNNC_TOOLS_RUN_VALUES_H
#define GNNC_TOOLS_RUN_VALUES_H

#include "base/Error.h"
#include "gnnc/io.h"

#include <charconv>
#include <memory>
#include <optional>

namespace gnnc::tools {

inline void check(gnnc_status_t status) {
  if (status != GNNC_OK)
    runtime::fail(status, gnnc_last_error());
}

template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  Number number{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

struct Reading {
  gnnc_read_options_t arrays{};
  gnnc_table_options_t tables{};
  gnnc_graph_file_options_t graphs{};
};

using Value = std::shared_ptr<gnnc_value_t>;

Value readValue(const gnnc_parameter_t &parameter, const std::string &input, int device,
                const Reading &reading);
void writeValue(const Value &value, const std::string &path);

} // namespace gnnc::tools

#endif
