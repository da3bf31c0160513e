#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply_format.h"
#include "chat/text_rule.h"

namespace thinbit {

/// Reads one tool call, byte by byte, from just after its opening tag if it has one. The arguments
/// that it writes are the start of a JSON object, which only close() completes.
class CallReader {
 public:
  CallReader() = default;
  CallReader(const CallReader&) = delete;
  CallReader& operator=(const CallReader&) = delete;
  virtual ~CallReader() = default;

  /// Appends to `arguments`, which stays empty until there is a name. Returns false, and does not
  /// take the byte, if the call ended before it or, with no name, never was one.
  virtual bool push(char byte, std::string& arguments) = 0;
  /// Completes the arguments of a call that has a name, and returns true, if they have one reading.
  /// `by_tag` says that the model closed the call itself, so that nothing was still to come.
  virtual bool close(bool by_tag, std::string& arguments) = 0;

  /// Empty until it is certain that this is a call.
  [[nodiscard]] virtual const std::string& name() const = 0;
  /// Whether a tag that came next would be part of a value.
  [[nodiscard]] virtual bool is_in_value() const = 0;
  /// Whether close() will fail, whatever comes.
  [[nodiscard]] virtual bool is_broken() const = 0;
};

struct ToolRule {
  std::string name;
  std::shared_ptr<const grammar::Schema> arguments;
  bool is_demanded = false;       ///< else it is masked only because of another tool or a format
  std::optional<TextRule> input;  ///< set if the tool takes free text

  [[nodiscard]] grammar::Latitude latitude() const {
    return is_demanded ? grammar::Latitude::kWide : grammar::Latitude::kOpen;
  }
};

/// A syntax of tool calls. Each has a file of its own, and is listed in dialect.cpp.
/// Any tag may be empty. With none at all, a call is bare, or is a message whose header names it.
struct Dialect {
  std::string_view name;
  /// The tags around all the calls of a reply.
  std::string section_open, section_close;
  /// Whether the section holds its calls in a JSON array.
  bool is_list = false;
  /// The tags around one call. In a section without them, a call is a JSON object.
  std::string open, close;
  bool pads_inside = false;  ///< whether a newline may follow `open`
  /// A tag that begins the inside of every call, before which models sometimes leave out `open`.
  std::string inner_open;
  /// The tags within a call, which a vocabulary may have as control tokens.
  std::vector<std::string> inner_tags;
  /// Whether a call is a JSON object that starts the reply.
  bool is_bare = false;
  /// Whether the template knows nothing of calls, so that they are plain messages to it.
  bool is_generic = false;
  /// Whether reading needs the tools' schemas, because the syntax shows no types.
  bool needs_schemas = false;
  grammar::BareString bare_string;
  /// A call to show the model, if its template does not list the tools.
  std::string example;
  /// Ends a turn; after a tool's result, a template may write it and leave out `turn_opening`.
  std::string turn_ending, turn_opening;
  /// `format` must outlive the reader. Unset if headers name the calls.
  std::function<std::unique_ptr<CallReader>(const ReplyFormat& format)> make_reader;
  /// Adds the rules for what stands between the tags of a call of `tool`.
  std::function<grammar::Expr(grammar::Syntax& syntax, const ToolRule& tool)> write_rules;

  // The first and the last tag of a reply's calls.
  [[nodiscard]] const std::string& opening() const {
    return section_open.empty() ? open : section_open;
  }
  [[nodiscard]] const std::string& closing() const {
    return section_close.empty() ? close : section_close;
  }
  [[nodiscard]] bool is_tagged() const { return !opening().empty(); }
  static constexpr std::size_t kOpeningTags = 3;  ///< the first of tags()
  [[nodiscard]] std::array<std::string_view, 5> tags() const {
    return {section_open, open, inner_open, close, section_close};
  }
};

/// What a template writes after a user's first message, for a few replies of the assistant.
struct TemplateSample {
  std::string_view source;
  std::string answer;     ///< "Yes", after the reasoning "Hm"
  std::string one_call;   ///< probe(key0="v") after that reasoning, and its result
  std::string two_calls;  ///< that and probe(key1="v"); empty if the template takes only one
};

/// The dialect that the template writes, or else the generic one.
[[nodiscard]] Dialect find_dialect(const TemplateSample& sample);

// Each gives its dialect if the template writes it.
[[nodiscard]] std::optional<Dialect> find_harmony(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_muse(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_gemma4(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_mistral(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_deepseek(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_glm(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_xml(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_tagged_json(const TemplateSample& sample);
[[nodiscard]] std::optional<Dialect> find_bare_json(const TemplateSample& sample);

}  // namespace thinbit
