#pragma once

#include <memory>
#include <string>

#include "chat/dialects/dialect.h"

// The forms that the inside of a call takes. Each `with_` function gives a dialect, which has its
// outer tags, the reader and the rules of one form.
namespace thinbit {

/// The members of a call that is one JSON object.
struct CallKeys {
  std::string name = "name";
  std::string arguments = "arguments";
  std::string id = "id";
  bool id_is_first = false;
  bool has_id = false;  ///< whether the template writes one
};

[[nodiscard]] Dialect with_json_call(Dialect dialect, const CallKeys& keys);

/// What surrounds a name, and the JSON arguments after it.
struct NamedCallTags {
  std::string before_name;
  std::string before_id;  ///< empty if no id follows the name
  std::string before_arguments;
  std::string after_arguments;
};

[[nodiscard]] Dialect with_named_call(Dialect dialect, const NamedCallTags& tags);

/// Reads the JSON arguments of a call whose name is known.
[[nodiscard]] std::unique_ptr<CallReader> make_arguments_reader(std::string name);
[[nodiscard]] grammar::Expr write_json_arguments(grammar::Syntax& syntax, const ToolRule& tool);

/// The tags of a call that has an element for each argument, with unescaped text in it.
struct ParameterTags {
  std::string name_open;
  std::string name_close;      ///< if empty, the name ends at the next tag
  std::string function_close;  ///< if empty, the call's closing tag follows the last value
  std::string key_open, key_close;
  std::string value_open;  ///< if empty, the value follows `key_close`
  std::string value_close;
  /// What follows a key to say whether its value is a string. If empty, the schema decides.
  std::string string_mark, json_mark;
  bool has_newlines = false;  ///< whether a newline on each side of a value is not part of it
};

[[nodiscard]] Dialect with_parameters(Dialect dialect, const ParameterTags& tags);
[[nodiscard]] grammar::Expr write_parameters(grammar::Syntax& syntax, const ToolRule& tool,
                                             const ParameterTags& tags);

/// Calls as <invoke name="f"><parameter name="a">, in `section`, with `prefix` before those two
/// elements' names. With `marks_strings`, each parameter has the attribute string="true" or
/// "false".
[[nodiscard]] Dialect invoke_dialect(std::string_view name, const std::string& section,
                                     std::string_view prefix, bool marks_strings = false);

}  // namespace thinbit
