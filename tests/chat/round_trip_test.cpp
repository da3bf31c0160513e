// A template's own way of writing past calls is the oracle for how its model writes new ones.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/text_file.h"
#include "chat/constraints/reply_constraint.h"
#include "chat/dialect_fixture.h"
#include "chat/dialects/dialect.h"

namespace thinbit::test {
namespace {

using Json = nlohmann::json;

constexpr const char* kQuestion = "Where to?";
constexpr const char* kReasoning = "A tool knows.";

const Tool kPlan{"plan", "Plans a trip",
                 R"({"type": "object", "required": ["place"], "properties": {
    "place": {"type": "string", "description": "A town"},
    "days": {"type": "integer", "description": "How long"},
    "cheap": {"type": "boolean", "description": "Whether to save"},
    "stops": {"type": "array", "description": "On the way", "items": {"type": "object",
              "properties": {"town": {"type": "string", "description": "Its name"}}}}}})"};

const std::vector<ToolCall> kCalls{
    {"call_1", "plan",
     R"({"place": "Köln, \"old\" {town}\n<b>2</b>", "days": 3, "cheap": true,
         "stops": [{"town": "12"}]})"},
    {"call_2", "plan", R"({"place": "007"})"}};

/// What ends the assistant's turn, and so is no part of its reply.
const Strings kTurnEnds{"<|im_end|>",
                        "<|call|>",
                        "<|eot|>",
                        "<|eot_id|>",
                        "<|eom_id|>",
                        "</s>",
                        "<|tool_response>",
                        "<｜end▁of▁sentence｜>",
                        "<|end_of_text|>",
                        "<|observation|>",
                        "<|END_OF_TURN_TOKEN|>",
                        "<|role_end|>",
                        "</assistant>",
                        "<|message_sep|>",
                        "<|ifm|im_end|>",
                        "<｜hy_eos:opensource｜>",
                        "[e~[",
                        "<end_of_sentence>",
                        "<end_of_turn>",
                        "<seed:eos>",
                        "<SPECIAL_12>",
                        "<sep>",
                        "<|assistant_end|>",
                        "\n\nUser:",
                        "<|content_model_end_sampling|>",
                        "\n<|end|>",
                        "<|end|>\n"};

std::string after_question(const std::string& text) { return text.substr(text.rfind(kQuestion)); }

/// The assistant's first turn, as the model would write it after `prompt`. Where the history does
/// not start with the prompt, as when it drops the tags of reasoning, the turn starts at its first
/// call.
std::string written_reply(const PreparedChat& prompt, const std::string& history) {
  const std::string asked = after_question(prompt.text);
  std::string reply = after_question(history);
  const ReplyFormat& format = prompt.rules->format;
  if (reply.starts_with(asked)) {
    reply.erase(0, asked.size());
  } else if (format.reasoning == ReasoningState::kClosed && format.dialect->is_tagged()) {
    reply.erase(0, reply.find(format.dialect->opening()));
  } else {
    return "";
  }
  for (const std::string& end : kTurnEnds) reply.erase(std::min(reply.find(end), reply.size()));
  return reply.erase(reply.find_last_not_of(kSpaces) + 1);
}

/// Why the calls that the template writes are not read back or allowed; empty if they are.
std::string find_fault(const ChatModel& model, const std::vector<ToolCall>& calls, bool thinks) {
  Conversation chat{
      .messages = {{"user", kQuestion}}, .tools = {kPlan}, .settings = {.thinking = thinks}};
  const PreparedChat prompt = model.prepare(chat);
  chat.tool_choice.kind = ToolChoice::Kind::kRequired;
  const PreparedChat masked = model.prepare(chat);
  chat.messages.push_back({"assistant", "", thinks ? kReasoning : "", calls});
  for (const ToolCall& call : calls) chat.messages.push_back({"tool", "Done", "", {}, call.id});
  const std::string text = written_reply(prompt, model.prepare(chat).text);

  for (const Ids& tokens : {with_markers(text), spell_out(text)}) {
    // Masks, which see only bytes, let a marker be spelt out.
    const PreparedChat& reading = tokens == with_markers(text) ? prompt : masked;
    const Reply reply = parse(reading.make_parser(), tokens);
    const auto is_same = [](const ToolCall& read, const ToolCall& given) {
      return read.name == given.name && Json::parse(read.arguments) == Json::parse(given.arguments);
    };
    // A template that takes one call at a time has only the first in this turn.
    const std::size_t count = text.find("007") == std::string::npos ? 1 : calls.size();
    if (reply.has_incomplete_call || !trim_spaces(reply.content).empty() ||
        !std::ranges::equal(reply.tool_calls, std::span(calls).first(count), is_same) ||
        reply.reasoning != (text.find(kReasoning) == std::string::npos ? "" : kReasoning)) {
      return fmt::format("{} is read as {}", text, testing::PrintToString(reply));
    }
    if (!masks_accept(masked, tokens)) return "the masks refuse " + text;
  }
  return "";
}

TEST(RoundTrip, EachDialectReadsAndAllowsWhatItsTemplateWrites) {
  for (const std::string& name : kDialectTemplates) {
    const ChatModel model = dialect_model(name);
    EXPECT_NE(model.tool_dialect(), "generic") << name;
    EXPECT_EQ(find_fault(model, kCalls, /*thinks=*/true), "") << name;
  }
  EXPECT_EQ(find_fault(dialect_model("plain"), kCalls, /*thinks=*/false), "");
}

/// Prints each template's dialect, or its fault. A folder holds templates that cannot chat too.
TEST(RoundTrip, PublishedTemplates) {
  const char* const folder = std::getenv("THINBIT_TEMPLATES");
  if (folder == nullptr) GTEST_SKIP() << "THINBIT_TEMPLATES names no folder of templates";
  const CompletionModel base(marker_tokenizer());
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator(folder), {});
  std::map<std::string, int> counts;
  for (const std::filesystem::path& path : paths) {
    if (path.extension() != ".jinja") continue;
    std::string dialect;
    std::string fault;
    try {
      const ChatModel model(base, read_text_file(path, 1 << 20));
      dialect = model.tool_dialect();
      // Many templates write no reasoning into the history, though the prompt opens it.
      fault = find_fault(model, kCalls, /*thinks=*/true);
      if (!fault.empty()) {
        dialect += " (without reasoning)";
        fault = find_fault(model, kCalls, /*thinks=*/false);
      }
    } catch (const Error& error) {
      fault = error.what();
    }
    ++counts[!fault.empty() ? "failed" : dialect.starts_with("generic") ? "generic" : "native"];
    fmt::print("{}: {} {}\n", path.stem().string(), dialect,
               fault.empty() ? "" : Json(fault).dump());
  }
  for (const auto& [kind, count] : counts) fmt::print("{}: {}\n", kind, count);
  EXPECT_GT(counts["native"], 0);
}

}  // namespace
}  // namespace thinbit::test
