// The part of chat_fixture.h that needs GoogleTest; the fuzz targets use the rest.

#include <gtest/gtest.h>

#include "base/utf8.h"
#include "chat/chat_fixture.h"
#include "formats/json_text.h"

namespace thinbit {

void PrintTo(const ToolCall& call, std::ostream* out) { *out << call.name << call.arguments; }

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "reasoning [" << reply.reasoning << "] content [" << reply.content << "] calls "
       << testing::PrintToString(reply.tool_calls) << " stop [" << reply.stop.value_or("") << "]";
  if (reply.has_incomplete_call) *out << " incomplete";
}

}  // namespace thinbit

namespace thinbit::test {
namespace {

void add_up(const std::vector<ReplyDelta>& deltas, Reply& sum) {
  for (const ReplyDelta& delta : deltas) {
    EXPECT_FALSE(delta.text.empty());
    EXPECT_FALSE(find_invalid_utf8(delta.text)) << delta.text;
    if (delta.kind == ReplyDelta::Kind::kReasoning) {
      sum.reasoning += delta.text;
    } else if (delta.kind == ReplyDelta::Kind::kContent) {
      sum.content += delta.text;
    } else {
      if (delta.kind == ReplyDelta::Kind::kToolCall) sum.tool_calls.push_back({.name = delta.text});
      ASSERT_EQ(delta.call + 1, sum.tool_calls.size());
      if (delta.kind != ReplyDelta::Kind::kToolCall) sum.tool_calls.back().arguments += delta.text;
    }
  }
}

}  // namespace

void count_whole_calls(const Reply& reply, std::size_t& calls) {
  for (const ToolCall& call : reply.tool_calls) {
    const bool is_whole = !reply.has_incomplete_call || &call != &reply.tool_calls.back();
    ASSERT_EQ(call.arguments.starts_with('{') && is_json(call.arguments), is_whole)
        << call.arguments;
    calls += is_whole ? 1 : 0;
  }
}

Reply parse(ReplyParser parser, const Ids& tokens, ReplyParser::Ending ending) {
  Reply sum;
  for (const TokenId token : tokens) {
    if (!parser.done()) add_up(parser.push(token), sum);
  }
  add_up(parser.finish(ending), sum);
  sum.stop = parser.reply().stop;
  sum.has_incomplete_call = parser.reply().has_incomplete_call;
  EXPECT_EQ(sum, parser.reply());
  return sum;
}

}  // namespace thinbit::test
