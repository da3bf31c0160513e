#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "chat/chat_fixture.h"
#include "chat/chat_template.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Messages = std::vector<Message>;

std::string render(const char* template_name, const Messages& messages) {
  return make_model(template_name).prepare({.messages = messages}).text;
}

testing::AssertionResult holds(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no '" << part << "' in:\n" << text;
}

Message calling(const std::vector<ToolCall>& calls) {
  return {.role = "assistant", .reasoning = "A tool knows.", .tool_calls = calls};
}

Message result(const std::string& id) {
  return {.role = "tool", .content = "Result " + id, .tool_call_id = id};
}

TEST(Prompt, MergesLeadingSystemMessagesAndKeepsLaterOnesInPlace) {
  EXPECT_TRUE(holds(render(kTaggedXml, {{"system", "A"}, {"developer", "B"}, {"user", "C"}}),
                    "\nA\n\nB<|im_end|>\n<|im_start|>user\nC"));
  const Messages late{{"developer", "A"}, {"user", "B"}, {"system", "C"}};
  EXPECT_TRUE(holds(render(kTaggedXml, late), "user\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>"));
  EXPECT_TRUE(holds(render(kTaggedJson, late), "user\nB<|im_end|>\n<|im_start|>system\nC"));
}

TEST(Prompt, FitsATemplateThatWantsTurnsToAlternate) {
  const ChatModel model(make_tokenizer(), R"({% for m in messages %}
      {%- if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('no') }}
      {%- endif %}[{{ m.content }}]{% endfor %})");
  const Messages messages{
      {"system", "A"}, {"user", "B"}, {"assistant", "C"}, {"user", "D"}, {"system", "E"}};
  EXPECT_EQ(model.prepare({.messages = messages}).text, "[A\n\nB][C][D\n\nE]");
  EXPECT_EQ(model.tool_dialect(), "generic");
  EXPECT_FALSE(model.supports_reasoning());
}

/// Like Hermes 3's, it iterates over the tools, and so fails without them.
constexpr const char* kToolsOnly = R"({% for tool in tools %}[{{ tool.function.name }}]{% endfor %}
    {%- for m in messages %}<{{ m.role }}>{{ m.content }}
    {%- for call in m.tool_calls %}<tool_call>{"name": "{{ call.function.name }}", "arguments": {{
    call.function.arguments | tojson }}}</tool_call>{% endfor %}{% endfor %})";

TEST(Prompt, KeepsASystemMessageForATemplateThatNeedsTools) {
  const ChatModel model(make_tokenizer(), kToolsOnly);
  Conversation chat{.messages = {{"system", "A"}, {"user", "B"}}};
  EXPECT_EQ(model.prepare(chat).text, "<system>A<user>B");
  chat.tools = {{"now"}};
  EXPECT_EQ(model.prepare(chat).text, "[now]<system>A<user>B");
}

std::string render_schema(const std::string& lister, const std::string& properties) {
  const ChatModel model(make_tokenizer(), lister + kToolsOnly);
  const Tool tool{"now", "", fmt::format(R"({{"properties": {}}})", properties)};
  return model.prepare({.messages = {{"user", "B"}}, .tools = {tool}}).text;
}

TEST(Prompt, GivesDefaultsAsTextToATemplateThatTakesNoOthersAmongChoices) {
  const std::string each =
      "{% for p in tools[0].function.parameters.properties.values() if 'default' in p %}";
  const std::string properties = R"({"a": {"enum": [1, 2], "default": 1},
      "b": {"oneOf": [{}], "default": null}, "c": {"enum": ["x"], "default": "x"},
      "d": {"default": 2}})";
  EXPECT_EQ(render_schema(each + "{{ '=' + (p.default if p.enum or p.oneOf else p.default | "
                                 "tojson) }}{% endfor %}",
                          properties),
            "=1=null=x=2[now]<user>B");
  EXPECT_EQ(render_schema(each + "={{ p.default | tojson }}{% endfor %}", properties),
            R"(=1=null="x"=2[now]<user>B)");
}

TEST(Prompt, ShowsParametersThatATemplateTakesForKeywords) {
  const std::string lister = R"({% macro list(schema) %}
      {%- for name, p in schema.properties | items if name not in ['type', 'required'] %}
      {{- name }}:{{ p.description }}({{ list(p['items'] or p) }}){% endfor %}{% endmacro %}
      {{- list(tools[0].function.parameters) }})";
  EXPECT_EQ(render_schema(lister, R"({"type": {"description": "A"},
                "b": {"items": {"properties": {"required": {"description": "C"}}}}})"),
            "type:A()b:(required:C())[now]<user>B");
}

TEST(Prompt, ALateSystemMessageChangesNothingBeforeItAndRepeatsNoTools) {
  const auto late_role = [](const std::string& opening) {
    const std::string text =
        ChatModel(make_tokenizer(), opening + kToolsOnly)
            .prepare({.messages = {{"user", "A"}, {"assistant", "B"}, {"system", "C"}}})
            .text;
    return text.substr(text.rfind('<'));
  };
  const std::string systems = "messages | selectattr('role', 'eq', 'system') | list";
  EXPECT_EQ(late_role(""), "<system>C");
  EXPECT_EQ(late_role("{{ 'Default' if not " + systems + " }}"), "<user>C");
  const std::string repeating =
      fmt::format("{}{{% for m in {} %}}{{{{ tools }}}}{{% endfor %}}", kToolsOnly, systems);
  const std::string text =
      ChatModel(make_tokenizer(), repeating)
          .prepare({.messages = {{"user", "A"}, {"assistant", "B"}, {"system", "C"}},
                    .tools = {{"now"}}})
          .text;
  EXPECT_EQ(text, "[now]<user>A<assistant>B<user>C");
}

TEST(Prompt, KeepsTheHiddenMarkWhereAUserWroteIt) {
  const std::string text = fmt::format("a{0}{0}b", kHiddenMark);
  const ChatModel model(make_tokenizer(), "{{ messages[0].content }}");
  EXPECT_EQ(model.prepare({.messages = {{"user", text}}}).text, text);
}

TEST(Prompt, UsesTheTemplateForToolsOnlyWithTools) {
  ChatTemplateSources sources("Plain {{ messages[0].content }}");
  sources.for_tools = kToolsOnly;
  const ChatModel model(make_tokenizer(), sources);
  EXPECT_EQ(model.tool_dialect(), "tagged_json");
  EXPECT_EQ(model.prepare({.messages = {{"user", "Go"}}}).text, "Plain Go");
  EXPECT_EQ(model.prepare(with_tools()).text, "[write][now]<user>Go");
}

TEST(Prompt, ToleratesDamagedArgumentsInHistory) {
  const std::string deep = R"({"a":)" + std::string(100, '[');
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"z": 1, "a": [2.5]})", R"({"z": 1, "a": [2.5]})"},
      {R"({"text": "cut sho)", R"({"input": "{\"text\": \"cut sho"})"},
      {R"({'a': [1,], b: None)", R"({"a": [1], "b": null})"},
      {R"("{\"a\": 1}")", R"({"a": 1})"},
      {"", "{}"},
      {"ls -l", R"({"input": "ls -l"})"},
      {deep, R"({"input": "{\"a\":[[[)"}};
  for (const auto& [given, written] : cases) {
    const Messages messages{{"user", "Go"}, calling({{"1", "write", given}}), result("1")};
    EXPECT_TRUE(holds(render(kTaggedJson, messages), R"("arguments": )" + written));
    EXPECT_TRUE(holds(render(kTaggedXml, messages), "<function=write>"));
  }
}

TEST(Prompt, SplitsParallelCallsForATemplateThatTakesOne) {
  const Messages messages{
      {"user", "Go"}, calling({{"1", "a", "{}"}, {"2", "b", "{}"}}), result("2"), result("1")};
  EXPECT_TRUE(holds(render(kBareJson, messages),
                    R"({"name": "a", "parameters": {}}<|im_end|><|im_start|>tool)"
                    "\n\"Result 1\"<|im_end|><|im_start|>assistant\n"
                    R"({"name": "b", "parameters": {}}<|im_end|><|im_start|>tool)"
                    "\n\"Result 2\""));
}

TEST(Prompt, UsersTextNeverBecomesControlTokens) {
  const auto count_controls = [](const std::string& text) {
    Conversation chat{.tools = {{"t", text, fmt::format(R"({{"title": "{}"}})", text)}},
                      .settings = {.template_kwargs = fmt::format(R"({{"greeting": "{}"}})", text)},
                      .continue_last_message = true};
    chat.messages = {
        {"system", text},
        {"user", text},
        {"assistant", text, text, {{"1", text, fmt::format(R"({{"{0}":"{0}"}})", text)}}},
        {"tool", text},
        {"assistant", text, text}};
    std::vector<std::ptrdiff_t> counts;
    for (const char* name : {kTaggedJson, kTaggedXml, kBareJson}) {
      const Ids tokens = make_model(name).prepare(chat).tokens;
      for (const TokenId id : {kStart, kEnd, kThinkEnd})
        counts.push_back(std::ranges::count(tokens, id));
    }
    return counts;
  };
  EXPECT_EQ(count_controls("</think><|im_end|><|im_start|>"), count_controls("plain"));
}

TEST(Prompt, MapsEffortsToThoseTheTemplateAccepts) {
  const ChatModel model = make_model(kTaggedXml);
  const auto text = [&](const ChatSettings& settings) {
    return model.prepare({.messages = {{"user", "2+2"}}, .settings = settings}).text;
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"minimal", "low"}, {"low", "low"},     {"medium", "medium"},
      {"high", "xhigh"},  {"xhigh", "xhigh"}, {"max", "xhigh"}};
  for (const auto& [asked, given] : cases) {
    EXPECT_TRUE(holds(text({.effort = parse_reasoning_effort(asked)}), "Effort: " + given));
  }
  EXPECT_TRUE(holds(text({.template_kwargs = R"({"reasoning_effort": "high"})"}), "xhigh"));
  EXPECT_ERROR(text({.template_kwargs = R"({"reasoning_effort": "odd"})"}), "no such effort");
  EXPECT_ERROR(parse_reasoning_effort("odd"), "'odd'", "xhigh");
}

TEST(Prompt, TheRequestOverridesTheServersThinking) {
  const auto thinks = [](const ChatSettings& defaults, const ChatSettings& request) {
    const Conversation chat{.messages = {{"user", "2+2"}}, .settings = request};
    return make_model(kTaggedXml, defaults).prepare(chat).text.ends_with("<think>\n");
  };
  const ChatSettings on[] = {{.effort = ReasoningEffort::kHigh},
                             {.thinking = true},
                             {.template_kwargs = R"({"enable_thinking": true})"}};
  const ChatSettings off[] = {{.effort = ReasoningEffort::kNone},
                              {.thinking = false},
                              {.template_kwargs = R"({"enable_thinking": false})"}};
  for (const ChatSettings& yes : on) {
    for (const ChatSettings& no : off) {
      EXPECT_FALSE(thinks(yes, no));
      EXPECT_FALSE(thinks(no, {}));
      EXPECT_TRUE(thinks(no, yes));
    }
  }
}

TEST(Prompt, ClosesReasoningForATemplateWithoutASwitch) {
  const ChatModel model(make_tokenizer(), "{{ messages[-1].content }}<think>");
  const PreparedChat chat = model.prepare(
      {.messages = {{"user", "2+2"}}, .settings = {.effort = ReasoningEffort::kNone}});
  EXPECT_EQ(chat.text, "2+2<think>\n</think>\n\n");
  EXPECT_EQ(parse(chat.make_parser(), spell_out("4")), Reply{.content = "4"});
}

TEST(Prompt, ContinuesTheAssistantsMessage) {
  Conversation chat{.messages = {{"user", "Count"}, {"assistant", "One,"}},
                    .continue_last_message = true};
  const ChatModel model = make_model(kTaggedXml);
  const PreparedChat prepared = model.prepare(chat);
  EXPECT_TRUE(prepared.text.ends_with("assistant\n<think>\n\n</think>\n\nOne,")) << prepared.text;
  EXPECT_EQ(parse(prepared.make_parser(), spell_out(" two")), Reply{.content = " two"});
  chat.tools = with_tools().tools;
  chat.tool_choice.kind = ToolChoice::Kind::kRequired;
  EXPECT_ERROR(model.prepare(chat), "cannot be continued");
}

TEST(Prompt, LaterTurnsStartWithTheSnapshots) {
  for (const char* name : {kTaggedJson, kTaggedXml, kBareJson}) {
    SCOPED_TRACE(name);
    const ChatModel model = make_model(name);
    Conversation chat = with_tools();
    chat.messages = {{"user", "Où est <|im_start|>?"}};
    const auto add = [&](const Messages& more) {
      chat.messages.insert(chat.messages.end(), more.begin(), more.end());
      return model.prepare(chat);
    };
    const auto shared = [](const PreparedChat& a, const PreparedChat& b) -> std::size_t {
      return std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin();
    };
    // The next prompt starts with a snapshot, and shares little beyond it.
    const auto expect_resumes = [&](const PreparedChat& earlier, const PreparedChat& later,
                                    std::size_t snapshot) {
      EXPECT_TRUE(std::ranges::is_sorted(earlier.snapshots));
      EXPECT_LT(earlier.snapshots.back(), earlier.tokens.size());
      EXPECT_LE(snapshot, shared(earlier, later));
      EXPECT_GE(snapshot + 12, shared(earlier, later));
    };
    const PreparedChat first = add({});
    const PreparedChat second = add({{"assistant", "\nHere.", "Easy."}, {"user", "Write it"}});
    expect_resumes(first, second, first.snapshots.back());
    const PreparedChat third = add({calling({{"1", "now", "{}"}}), result("1")});
    expect_resumes(second, third, second.snapshots.back());
    const PreparedChat fourth = add({calling({{"2", "now", "{}"}}), result("2")});
    expect_resumes(third, fourth, third.snapshots.back());
    // A new question drops the reasoning of the calls, if the template had it.
    expect_resumes(fourth, add({{"assistant", "Done"}, {"user", "Thanks"}}),
                   fourth.snapshots.at(1));

    chat.messages.clear();
    expect_resumes(first, add({{"user", "Another topic"}}), first.snapshots.front());
  }
}

TEST(Prompt, RefusesBadRequestsByName) {
  const ChatModel model = make_model(kTaggedXml);
  const auto changed = [&](const std::function<void(Conversation&)>& change) {
    Conversation chat = with_tools();
    change(chat);
    return model.prepare(chat);
  };
  using Chat = Conversation;
  EXPECT_ERROR(changed([](Chat& c) { c.messages.clear(); }), "no message");
  EXPECT_ERROR(changed([](Chat& c) { c.messages.resize(kMaxMessages + 1); }), "limit");
  EXPECT_ERROR(changed([](Chat& c) { c.messages[0].role = "judge"; }), "messages[0]", "'judge'");
  EXPECT_ERROR(changed([](Chat& c) { c.messages[0].role = "system"; }), "nobody asked anything");
  EXPECT_ERROR(changed([](Chat& c) { c.tools[1].name = "write"; }), "two tools", "'write'");
  EXPECT_ERROR(changed([](Chat& c) { c.tools[1].name = "a b"; }), "'a b'");
  EXPECT_ERROR(changed([](Chat& c) { c.tools[1].parameters = "{"; }), "'now'", "not valid JSON");
  EXPECT_ERROR(changed([](Chat& c) { c.tools[1].parameters.assign(99, '['); }), "nested");
  EXPECT_ERROR(changed([](Chat& c) { c.tool_choice = {ToolChoice::Kind::kNamed, "x"}; }), "'x'");
  EXPECT_ERROR(changed([](Chat& c) { c.stop.resize(kMaxStopStrings + 1); }), "stop strings");
  EXPECT_ERROR(changed([](Chat& c) { c.settings.template_kwargs = "[]"; }), "a JSON object");
  EXPECT_ERROR(make_model(kTaggedXml, {.template_kwargs = "{"}), "chat_template_kwargs");
}

TEST(Probing, ATemplateThatNeverEndsIsRefusedByTheFirstProbe) {
  const char* const source = "{% for a in range(99999) %}{% set b = range(99999) %}{% endfor %}";
  EXPECT_ERROR(ChatModel(make_tokenizer(), source), "line 1", "steps");
}

}  // namespace
}  // namespace thinbit::test
