#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "chat/dialect_fixture.h"
#include "formats/json_text.h"

namespace thinbit::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using Calls = std::vector<ToolCall>;
using Choice = ToolChoice::Kind;

constexpr ReplyParser::Ending kCutShort = ReplyParser::Ending::kCutShort;
const ToolCall kWrite{"", "write", R"({"text":"é"})"};
const ToolCall kNow{"", "now", "{}"};

const std::string kNext = "<|end|><|start|>assistant";
const std::string kAnalysis = "<|channel|>analysis<|message|>";
const std::string kFinal = "<|channel|>final<|message|>";

/// The parts of replies in one dialect.
struct Phrases {
  std::string thought;  ///< the reasoning "Hm"
  std::string answer_header;
  std::string before_text, after_text;  ///< a call of "write", around the value of `text`

  [[nodiscard]] std::string call(const std::string& text = "é") const {
    return before_text + text + after_text;
  }
};

const std::map<std::string, Phrases> kPhrases{
    {"harmony",
     {kAnalysis + "Hm" + kNext, kFinal,
      R"(<|channel|>commentary to=functions.write <|constrain|>json<|message|>{"text":")", "\"}"}},
    {"muse",
     {" to=self<|message|>Hm<|eom|><|start|>assistant", " to=user<|message|>",
      " to=write<|message|><atem:function_calls>\n<atem:invoke name=\"write\">\n"
      "<atem:parameter name=\"text\">",
      "</atem:parameter>\n</atem:invoke>\n</atem:function_calls>"}},
    {"gemma4",
     {"<|channel>thought\nHm\n<channel|>", "", "<|tool_call>call:write{text:<|\"|>",
      "<|\"|>}<tool_call|>"}},
    {"mistral", {"[THINK]Hm[/THINK]", "", R"([TOOL_CALLS]write[ARGS]{"text": ")", "\"}"}},
    {"glm",
     {"<think>Hm</think>", "", "<tool_call>write\n<arg_key>text</arg_key>\n<arg_value>",
      "</arg_value>\n</tool_call>"}},
    {"deepseek",
     {"<think>Hm</think>", "",
      "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>write\n```json\n{\"text\": "
      "\"",
      "\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}},
    {"dsml",
     {"<think>Hm</think>", "",
      "<｜DSML｜calls>\n<｜DSML｜invoke name=\"write\">\n<｜DSML｜parameter name=\"text\" "
      "string=\"true\">",
      "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜calls>"}},
    {"json_list",
     {"<my:think>Hm</my:think>", "", R"(<|act|>[{"verb": "write", "with": {"text": ")",
      "\"}}]<|end_act|>"}}};

class EachDialect : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] bool accepts(const Conversation& chat, const std::string& text) const {
    return masks_accept(model_.prepare(chat), with_markers(text));
  }

  const ChatModel model_ = dialect_model(GetParam());
  const Phrases& say_ = kPhrases.at(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, EachDialect, testing::ValuesIn(kDialectTemplates),
                         [](const auto& each) { return each.param; });

TEST_P(EachDialect, KeepsReasoningOutOfTheContent) {
  const std::string text = say_.thought + say_.answer_header + "It is 4.";
  EXPECT_TRUE(model_.supports_reasoning());
  EXPECT_EQ(read_reply(GetParam(), text), (Reply{"Hm", "It is 4."}));
  Conversation chat{.messages = {{"user", "2+2"}}};
  EXPECT_EQ(read_reply(GetParam(), text, chat), (Reply{"Hm", "It is 4."}));
  chat.settings.raw_reasoning = true;
  EXPECT_EQ(read_reply(GetParam(), text, chat).content, "<think>\nHm\n</think>\n\nIt is 4.");
}

TEST_P(EachDialect, RawReasoningInTheHistoryIsReasoningAgain) {
  const auto text = [&](const std::string& raw, const std::string& reasoning) {
    Conversation chat = with_tools();
    chat.messages.insert(chat.messages.end(), {{"assistant", raw + "Yes", reasoning},
                                               {"user", "<think>mine</think>"},
                                               {"assistant", raw, reasoning, {{"1", "now", "{}"}}},
                                               {"tool", "Noon", "", {}, "1"}});
    return model_.prepare(chat).text;
  };
  EXPECT_EQ(text("<think>\nHm\n</think>\n\n", ""), text("", "Hm"));
  EXPECT_THAT(text("", "Hm"), HasSubstr("<think>mine</think>"));
}

TEST_P(EachDialect, TheFirstSnapshotIsWhereConversationsWithOneOpeningPart) {
  const auto prepare = [&](const char* question) {
    Conversation chat = with_tools();
    chat.messages = {{"system", std::string(100, 's')}, {"user", question}};
    return model_.prepare(chat);
  };
  const PreparedChat chat = prepare("A question that is long enough");
  const Ids other = prepare("Some other").tokens;
  const std::size_t shared = std::ranges::mismatch(other, chat.tokens).in1 - other.begin();
  EXPECT_LE(chat.snapshots.front(), shared);
  EXPECT_GE(chat.snapshots.front() + 1, shared);
}

TEST_P(EachDialect, StreamsArgumentsAndReportsACallThatIsCutShort) {
  EXPECT_EQ(read_reply(GetParam(), say_.thought + say_.call()), (Reply{"Hm", "", {kWrite}}));
  const std::string begun = say_.before_text + "a lo";
  ReplyParser parser = model_.prepare(with_tools()).make_parser();
  for (const TokenId token : with_markers(begun)) static_cast<void>(parser.push(token));
  const Reply incomplete{.tool_calls = {{"", "write", R"({"text":"a lo)"}},
                         .has_incomplete_call = true};
  EXPECT_EQ(parser.reply().tool_calls, incomplete.tool_calls);
  EXPECT_EQ(read_reply(GetParam(), begun), incomplete);
  EXPECT_EQ(read_reply(GetParam(), begun, with_tools(), kCutShort), incomplete);
}

TEST_P(EachDialect, ObeysTheToolChoice) {
  const std::string answer = say_.answer_header + "No.";
  Conversation chat = with_tools();
  chat.tool_choice.kind = Choice::kRequired;
  EXPECT_TRUE(accepts(chat, say_.call()));
  EXPECT_TRUE(accepts(chat, say_.thought + say_.call()));
  EXPECT_FALSE(accepts(chat, say_.thought + answer));
  chat.tool_choice = {Choice::kNamed, "now"};
  EXPECT_FALSE(accepts(chat, say_.call()));
  chat.tool_choice = {Choice::kNone};
  EXPECT_TRUE(accepts(chat, say_.thought + answer));
  EXPECT_FALSE(accepts(chat, say_.call()));
  EXPECT_FALSE(masks_accept(model_.prepare(chat), spell_out(say_.call())));
  chat.tool_choice = {};
  chat.tools[0].strict = true;
  EXPECT_TRUE(accepts(chat, answer));
  EXPECT_TRUE(accepts(chat, say_.call()));
  EXPECT_FALSE(accepts(chat, answer + "<|im_start|>"));
}

TEST_P(EachDialect, MasksStringsByTheirSchemas) {
  const auto takes = [&](const std::string& keywords, const std::string& text) {
    Conversation chat = with_tools();
    chat.tools = {
        {"write", "", R"({"properties": {"text": {"type": "string", )" + keywords + "}}}"}};
    chat.tool_choice.kind = Choice::kRequired;
    return accepts(chat, say_.call(text));
  };
  EXPECT_TRUE(takes(R"("minLength": 2, "maxLength": 20)", "<b>" + std::string(17, 'x')));
  EXPECT_FALSE(takes(R"("minLength": 2, "maxLength": 20)", std::string(21, 'x')));
  EXPECT_FALSE(takes(R"("minLength": 2)", "é"));
  EXPECT_TRUE(takes(R"("format": "date")", "2031-02-28"));
  EXPECT_FALSE(takes(R"("format": "date")", "soon"));
  EXPECT_TRUE(takes(R"("enum": ["a b", "7"])", "7"));
  EXPECT_FALSE(takes(R"("enum": ["a b", "7"])", "a"));
}

TEST_P(EachDialect, MasksOnlyTheAnswerToASchema) {
  Conversation chat{.messages = {{"user", "Go"}},
                    .response_format = {ResponseFormat::Kind::kJsonSchema,
                                        R"({"type": "array", "items": {"type": "string"}})"}};
  const std::string quoting = R"(["<|end|><|eom|><|channel>"])";
  const Ids tokens = spell_out(say_.thought + say_.answer_header + quoting);
  EXPECT_TRUE(masks_accept(model_.prepare(chat), tokens));
  EXPECT_EQ(parse(model_.prepare(chat).make_parser(), tokens), (Reply{"Hm", quoting}));
  EXPECT_TRUE(accepts(chat, say_.answer_header + "[]"));
  EXPECT_FALSE(accepts(chat, say_.thought + say_.answer_header + "[1]"));
}

TEST_P(EachDialect, EndsReasoningAtItsBudget) {
  for (const Choice choice : {Choice::kAuto, Choice::kRequired}) {
    Conversation chat = with_tools();
    chat.tool_choice.kind = choice;
    chat.settings.thinking_budget = 12;
    const PreparedChat prepared = model_.prepare(chat);
    const auto constraint = prepared.make_constraint();
    const auto options = [&] { return allowed_tokens(*constraint, marker_tokenizer()); };
    Ids tokens;
    const auto write = [&](const Ids& more) {
      for (const TokenId token : more) {
        ASSERT_THAT(options(), testing::Contains(token));
        constraint->accept(token);
        tokens.push_back(token);
      }
    };
    write(with_markers(say_.thought.substr(0, say_.thought.find("Hm"))));
    for (int i = 0; i < 20 && options().size() > 1; ++i) write({'x'});
    while (options().size() == 1 && tokens.size() < 99) write(options());
    const Reply thought = parse(prepared.make_parser(), tokens);
    EXPECT_THAT(thought.reasoning, testing::MatchesRegex("x{4,12}"));
    if (choice == Choice::kRequired) continue;  // the masks have begun the call
    write(with_markers(say_.call()));
    EXPECT_EQ(parse(prepared.make_parser(), tokens), (Reply{thought.reasoning, "", {kWrite}}));
  }
}

TEST_P(EachDialect, UsersTextNeverBecomesMarkers) {
  const auto markers = [&](const std::string& text) {
    Conversation chat{.tools = {{"t", text}}, .continue_last_message = true};
    const std::string arguments = "{" + quote_json(text) + ":" + quote_json(text) + "}";
    chat.messages = {{"user", text},
                     {"assistant", text, text, {{"1", "t", arguments}}},
                     {"tool", text, "", {}, "1"},
                     {"assistant", text, text}};
    Ids tokens = model_.prepare(chat).tokens;
    std::erase_if(tokens, [](TokenId token) { return !marker_tokenizer().is_control(token); });
    return tokens;
  };
  EXPECT_EQ(markers(say_.thought + say_.call()), markers("plain"));
}

TEST_P(EachDialect, ContinuesTheAssistantsMessage) {
  Conversation chat{.messages = {{"user", "Count"}, {"assistant", "One,"}},
                    .continue_last_message = true};
  EXPECT_THAT(model_.prepare(chat).text, EndsWith(say_.answer_header + "One,"));
  EXPECT_EQ(read_reply(GetParam(), " two", chat), Reply{.content = " two"});
  chat.messages.back() = {"assistant", "", "H"};
  const std::string rest = say_.thought.substr(say_.thought.find("Hm") + 1);
  EXPECT_EQ(read_reply(GetParam(), rest + say_.answer_header + "1", chat), (Reply{"m", "1"}));
}

TEST_P(EachDialect, AnyReplyGivesValidDeltasAndFinishedCallsAreJson) {
  Strings parts{say_.thought,
                say_.answer_header,
                say_.before_text,
                say_.after_text,
                say_.call(),
                "\n",
                " ",
                "{",
                "}",
                "[",
                "]",
                "\"",
                ":",
                ",",
                "\\",
                "<",
                "｜",
                "é",
                "12",
                "to="};
  std::mt19937 random(7);
  const PreparedChat prepared = model_.prepare(with_tools());
  std::size_t calls = 0;
  for (int round = 0; round < 300; ++round) {
    Ids tokens;
    for (std::size_t count = random() % 8; count > 0; --count) {
      const Ids part = with_markers(parts[random() % parts.size()]);
      const bool is_damaged = !part.empty() && random() % 4 == 0;
      tokens.insert(tokens.end(), part.begin() + (is_damaged ? random() % part.size() : 0),
                    part.end());
    }
    SCOPED_TRACE(marker_tokenizer().spell(tokens));
    const Reply reply = parse(prepared.make_parser(), tokens);
    ASSERT_NO_FATAL_FAILURE(count_whole_calls(reply, calls));
  }
  EXPECT_GT(calls, 3U);
}

TEST_P(EachDialect, WhateverTheMasksAllowIsReadAsAWholeCall) {
  const Strings closers{
      "</atem:parameter>", "</arg_value>", "</｜DSML｜parameter>", "<|\"|>", "\"", "}", "]"};
  const Tokenizer tokenizer = make_tokenizer(closers);
  Conversation chat = with_tools();
  chat.tool_choice = {Choice::kNamed, "write"};
  const PreparedChat prepared = ChatModel(tokenizer, dialect_source(GetParam())).prepare(chat);
  std::mt19937 random(3);
  for (int round = 0; round < 8; ++round) {
    const auto constraint = prepared.make_constraint();
    Ids tokens = spell_out(say_.thought);
    for (const TokenId token : tokens) constraint->accept(token);
    while (tokens.back() != kEnd) {
      ASSERT_LT(tokens.size(), 3000U) << tokenizer.spell(tokens);
      const Ids options = allowed_tokens(*constraint, tokenizer);
      const TokenId closer = kFirstPiece + static_cast<TokenId>(random() % closers.size());
      const bool closes = std::ranges::binary_search(options, closer);
      tokens.push_back(closes ? closer : options.at(random() % options.size()));
      constraint->accept(tokens.back());
    }
    const Reply reply = parse(prepared.make_parser(), tokens);
    ASSERT_EQ(reply.tool_calls.size(), 1U) << tokenizer.spell(tokens);
    EXPECT_TRUE(is_json(reply.tool_calls[0].arguments) && reply.content.empty())
        << tokenizer.spell(tokens);
  }
}

TEST(Harmony, AMessageIsACallJustIfItsOwnHeaderNamesAFunction) {
  const std::string body = R"(<|message|>{"text":"é"})";
  for (const char* header :
       {"<|channel|>analysis to=functions.write", " to=functions.write<|channel|>commentary json",
        "<|channel|>commentary to=functions.write<|constrain|>json"}) {
    EXPECT_EQ(read_reply("harmony", header + body), (Reply{"", "", {kWrite}})) << header;
    EXPECT_EQ(read_reply("harmony", fmt::format("{}{}{}{}{{}}", header, body, kNext, kAnalysis)),
              (Reply{"{}", "", {kWrite}}));
  }
  const std::string prose = R"(Use to=functions.write {"text":"é"})";
  EXPECT_EQ(read_reply("harmony", kAnalysis + prose + kNext + kFinal + prose),
            (Reply{prose, prose}));
  EXPECT_EQ(read_reply("harmony", "<|channel|>commentary to=python<|message|>1+1"), Reply{"1+1"});
  EXPECT_EQ(read_reply("harmony", "<|channel|>commentary<|message|>Wait." + kNext +
                                      " to=functions.now<|channel|>commentary<|message|>{}"),
            (Reply{"", "Wait.", {kNow}}));
  EXPECT_TRUE(read_reply("harmony", " to=functions.write<|message|>rm -r").has_incomplete_call);
}

TEST(Harmony, ADamagedHeaderLeavesTheTextAndNoMarkers) {
  for (const char* header : {"", "<|channel|>?!<|message|>", "<|channel|>final JSON?<|message|>",
                             "<|channel|>final<|channel|>final<|message|>", "<|channel|>final ",
                             "<|channel|>", "<|message|>", "<|start|>assistant"}) {
    EXPECT_EQ(read_reply("harmony", header + std::string("Hi there.")),
              Reply{.content = "Hi there."})
        << header;
  }
  for (const char* header : {"<|channel|>commentary<|channel|>analysis<|message|>",
                             "<|channel|>analysis?<|message|>", "<|channel|>analysis "}) {
    EXPECT_EQ(read_reply("harmony", fmt::format("{}Hm{}{}Hi<|end|>", header, kNext, kFinal)),
              (Reply{"Hm", "Hi"}));
  }
  const std::string endless(5000, 'x');
  EXPECT_EQ(read_reply("harmony", "<|channel|>analysis " + endless), Reply{endless});
  EXPECT_EQ(read_reply("harmony", "<|channel|>analy", with_tools(), kCutShort), Reply{});
}

TEST(Harmony, AReplyMayQuoteTheNamesOfItsControlTokens) {
  Ids tokens = with_markers(kFinal);
  const std::string quoting = "Write " + kNext + " to=functions.now<|message|>{}";
  std::ranges::copy(spell_out(quoting), std::back_inserter(tokens));
  EXPECT_EQ(parse(dialect_model("harmony").prepare(with_tools()).make_parser(), tokens),
            Reply{.content = quoting});
}

TEST(Harmony, AHistoryMayQuoteHeaders) {
  const std::string quoting = "Write " + kAnalysis + " or " + kFinal;
  const PreparedChat chat = dialect_model("harmony").prepare(
      {.messages = {{"user", "How?"}, {"assistant", quoting, quoting}, {"user", "Why?"}}});
  EXPECT_THAT(chat.text, HasSubstr(kAnalysis + quoting + kNext + kFinal + quoting + "<|end|>"));
  EXPECT_EQ(std::ranges::count(chat.tokens, with_markers("<|channel|>").at(0)), 2);
}

TEST(Harmony, AModelThatReasonsAgainPastItsBudgetIsMadeToAnswer) {
  Conversation chat = with_tools();
  chat.settings.thinking_budget = 1;
  const PreparedChat prepared = dialect_model("harmony").prepare(chat);
  const std::string twice = kAnalysis + "x" + kNext + kAnalysis + kNext;
  EXPECT_TRUE(masks_accept(prepared, with_markers(twice + kFinal + "4")));
  EXPECT_FALSE(masks_accept(prepared, with_markers(twice + kAnalysis + kNext + kFinal + "4")));
}

TEST(Muse, AMessageToTheUserMayShowACall) {
  const std::string call = kPhrases.at("muse").call();
  const std::string block = call.substr(call.find("<atem"));
  const std::string next = "<|eom|><|start|>assistant";
  for (const char* header : {" to=user<|message|>", " to=commentary<|message|>"}) {
    EXPECT_EQ(read_reply("muse", header + block), Reply{.content = block});
    EXPECT_EQ(read_reply("muse", fmt::format("{}{}{}{}", header, block, next, call)),
              (Reply{"", block, {kWrite}}));
    EXPECT_EQ(read_reply("muse", fmt::format("{}\n{}{}{}", call, next, header, block)),
              (Reply{"", block, {kWrite}}));
  }
  EXPECT_EQ(read_reply("muse", block), (Reply{"", "", {kWrite}}));
  EXPECT_EQ(read_reply("muse", "<|message|>" + block), (Reply{"", "", {kWrite}}));
}

TEST(Muse, SparkHasItsOwnEffortsAndHeaderBeforeCalls) {
  const std::string header = " to=commentary<|message|>";
  std::string source = dialect_source("muse");
  const std::string_view variable = "reasoning_strength";
  source.replace(source.find(variable), variable.size(), "reasoning_effort");
  const ChatModel model(marker_tokenizer(), fmt::format("{{#{}#}}{}", header, source));
  Conversation chat = with_tools();
  chat.settings.effort = ReasoningEffort::kMinimal;
  EXPECT_THAT(model.prepare(chat).text, HasSubstr("Effort: minimal"));
  chat.settings.effort = ReasoningEffort::kXHigh;
  EXPECT_THAT(model.prepare(chat).text, HasSubstr("Effort: high"));
  chat.tools[0].strict = true;
  EXPECT_TRUE(masks_accept(
      model.prepare(chat),
      with_markers(header + "Wait.<|eom|><|start|>assistant" + kPhrases.at("muse").call())));
}

TEST(Dialects, PassEffortsThatTheModelKnowsAndTurnReasoningOff) {
  const auto text = [](const char* name, ReasoningEffort effort,
                       const std::vector<Tool>& tools = {}) {
    return dialect_model(name)
        .prepare({.messages = {{"user", "Go"}}, .tools = tools, .settings = {.effort = effort}})
        .text;
  };
  using enum ReasoningEffort;
  EXPECT_THAT(text("harmony", kMax), HasSubstr("Effort: high"));
  EXPECT_THAT(text("harmony", kMinimal), HasSubstr("Effort: low"));
  EXPECT_THAT(text("muse", kMedium), HasSubstr("Effort: medium"));
  EXPECT_THAT(text("harmony", kNone), EndsWith(kAnalysis + kNext + kFinal));
  EXPECT_THAT(text("harmony", kNone, {{"now"}}), EndsWith(kAnalysis + kNext));
  EXPECT_THAT(text("muse", kNone), EndsWith("<|eom|><|start|>assistant to=user<|message|>"));
  EXPECT_THAT(text("mistral", kNone), EndsWith("[/INST][THINK][/THINK]"));
  EXPECT_THAT(text("gemma4", kNone), EndsWith("model\n<|channel>thought\n<channel|>"));
}

TEST(Dialects, FitAnAgentsHistoryToTheTemplate) {
  const auto text = [](const char* name, const std::vector<Message>& more = {}) {
    Conversation chat = with_tools();
    chat.messages.push_back({"assistant", "Wait.", "Hm", {{"toolu_01", "now", "{}"}}});
    chat.messages.push_back({"tool", "Noon", "", {}, "toolu_01"});
    chat.messages.insert(chat.messages.end(), more.begin(), more.end());
    return dialect_model(name).prepare(chat).text;
  };
  EXPECT_THAT(text("harmony"), HasSubstr(kAnalysis + "Hm\n\nWait." + kNext + " to=functions.now"));
  EXPECT_THAT(text("gemma4"), EndsWith("Wait.<turn|>\n<|turn>model\n"));
  EXPECT_THAT(text("mistral", {{"user", "And?"}}),
              EndsWith("[THINK]Hm[/THINK]Wait.[TOOL_CALLS]now[CALL_ID]000000000[ARGS]{}</s>"
                       "(000000000 Noon\n\nAnd?)"));
  EXPECT_THAT(text("deepseek"), HasSubstr(R"({"name":"now","description":"")"));
  EXPECT_THAT(text("deepseek"), HasSubstr("<｜tool▁sep｜>TOOL_NAME\n```json\n{"));
  EXPECT_THAT(text("glm"), Not(HasSubstr("You can call")));
  EXPECT_THAT(
      text("plain", {{"user", "And?"}, {"assistant", "A"}, {"assistant", "B"}, {"user", "C"}}),
      HasSubstr("</tool_call>\n\nGo<|im_end|><|im_start|>assistant\nWait.\n<tool_call>\n"
                "{\"name\": \"now\", \"arguments\": {}}\n</tool_call><|im_end|>"
                "<|im_start|>user\n<tool_response>\nNoon\n</tool_response>\n\nAnd?<|im_end|>"
                "<|im_start|>assistant\nA\n\nB<|im_end|>"));
}

TEST(Generic, MasksCallsEvenIfNoToolIsStrict) {
  const PreparedChat chat = dialect_model("plain").prepare(with_tools());
  const auto accepts = [&](const std::string& call) {
    return masks_accept(chat, spell_out("Sure.\n<tool_call>" + call + "</tool_call>"));
  };
  EXPECT_TRUE(masks_accept(chat, spell_out("No need.")));
  EXPECT_TRUE(accepts(R"({"name": "write", "arguments": {"text": "é"}})"));
  EXPECT_FALSE(accepts(R"({"name": "write", "arguments": {}})"));
  EXPECT_FALSE(accepts(R"({"name": "other", "arguments": {}})"));
}

/// A call of "write" in which a backquote stands for the quote token.
std::string gemma_call(std::string_view arguments) {
  std::string text = "<|tool_call>call:write";
  for (const char byte : arguments) text += byte == '`' ? "<|\"|>" : std::string(1, byte);
  return text + "<tool_call|>";
}

TEST(Gemma4, ValuesKeepTheirBytes) {
  const std::string value = "a \"b\", {c:d} \\n\n'<|e <tool_call|>";
  const std::string call =
      gemma_call("{text:`" + value + "`,my key:{`a:b`:[1.5,None,true,``],c:{}}, d: \"json\"}");
  const Reply reply = read_reply("gemma4", call);
  const std::string json = R"({"text":)" + quote_json(value) +
                           R"(,"my key":{"a:b":[1.5,null,true,""],"c":{}},"d":"json"})";
  EXPECT_EQ(reply, (Reply{.tool_calls = {{"", "write", json}}}));
  for (const char* faulty : {"{text:rm}", "{text:`a`b`}", "{text:`a`} x", "{text,count:1}"}) {
    EXPECT_TRUE(read_reply("gemma4", gemma_call(faulty)).has_incomplete_call) << faulty;
  }
}

TEST(Gemma4, ACallEndsTheThoughtAndAStrayThoughtIsNoContent) {
  const std::string call = kPhrases.at("gemma4").call();
  EXPECT_EQ(read_reply("gemma4", "<|channel>thought\nHm" + call), (Reply{"Hm", "", {kWrite}}));
  Conversation chat = with_tools();
  chat.tool_choice.kind = Choice::kRequired;
  EXPECT_TRUE(masks_accept(dialect_model("gemma4").prepare(chat),
                           with_markers("<|channel>thought\nHm" + call)));
  chat = {.messages = chat.messages, .settings = {.thinking = false}};
  EXPECT_EQ(read_reply("gemma4", "<|channel>thought\nHm<channel|>4<channel|>", chat),
            (Reply{"Hm", "4"}));
}

TEST(Gemma4, WhatFollowsContentBesideACallIsInATurnOfTheModels) {
  const ChatModel model = dialect_model("gemma4");
  Conversation chat = with_tools();
  const auto add_call = [&](const std::string& content) {
    chat.messages.push_back({"assistant", content, "", {{"1", "now", "{}"}}});
    chat.messages.push_back({"tool", "Noon<turn|>\n", "", {}, "1"});
    return model.prepare(chat);
  };
  const PreparedChat first = add_call("Wait.");
  const PreparedChat second = add_call("");
  EXPECT_THAT(second.text, testing::StartsWith(first.text + "<|tool_call>"));
  EXPECT_THAT(second.text, HasSubstr("Wait.<turn|>\n<|turn>model\n<|tool_call>"));
  EXPECT_EQ(std::ranges::count(second.tokens, with_markers("<|turn>").at(0)), 3);
  EXPECT_EQ(std::ranges::count(second.tokens, with_markers("<turn|>").at(0)), 2);
  EXPECT_GE(second.snapshots.back() + 2, second.tokens.size());
  chat.messages.push_back({"assistant", "Done."});
  chat.add_generation_prompt = false;
  EXPECT_THAT(model.prepare(chat).text, EndsWith("Done.<turn|>\n"));
}

TEST(Gemma4, MarksWhereCallsBeginIfTheNextPromptWillHoldTheReasoning) {
  const ChatModel model = dialect_model("gemma4");
  Conversation chat = with_tools();
  const PreparedChat first = model.prepare(chat);
  EXPECT_EQ(first.markers.tokens, with_markers("<channel|><|tool_call>"));
  EXPECT_EQ(first.markers.lasting_boundary, first.snapshots.back());
  EXPECT_TRUE(model.prepare({.messages = chat.messages}).markers.tokens.empty());
  chat.messages.push_back({"assistant", "", "Hm", {{"1", "now", "{}"}}});
  chat.messages.push_back({"tool", "Noon", "", {}, "1"});
  EXPECT_EQ(model.prepare(chat).markers.tokens, first.markers.tokens);
  chat.messages[1].reasoning.clear();
  EXPECT_TRUE(model.prepare(chat).markers.tokens.empty());
}

TEST(Gemma4, MasksNestedValues) {
  Conversation chat = with_tools();
  chat.tools = {{"write", "", R"({"properties": {"a:b": {"const": {"x": ["y", null]}},
      "set": {"type": "array", "uniqueItems": true, "items": {"type": "string"}},
      "map": {"type": "object", "additionalProperties": {"type": "integer"}}}})"}};
  chat.tool_choice.kind = Choice::kRequired;
  const PreparedChat prepared = dialect_model("gemma4").prepare(chat);
  const auto accepts = [&](std::string_view arguments) {
    return masks_accept(prepared, with_markers(gemma_call(arguments)));
  };
  EXPECT_TRUE(accepts("{`a:b`:{x:[`y`,None]},map:{k:1,l:2},set:[`a\" b,b,`,`a\"`]}"));
  EXPECT_FALSE(accepts("{set:[`a`,`a`]}"));
  EXPECT_FALSE(accepts("{map:{k:`1`}}"));
  EXPECT_FALSE(accepts("{\"set\":[]}"));
}

TEST(Dialects, ReadCallsWithoutArgumentsAndLeaveProseAlone) {
  EXPECT_EQ(read_reply("glm", "<tool_call>now</tool_call><tool_call>now\n</tool_call>").tool_calls,
            (Calls{kNow, kNow}));
  EXPECT_EQ(read_reply("mistral", "Sure.[TOOL_CALLS]now[ARGS]{}[TOOL_CALLS]now[ARGS]{}"),
            (Reply{"", "Sure.", {kNow, kNow}}));
  const std::map<std::string, std::string> prose{
      {"glm", "Use <tool_call> and </tool_call>."},
      {"mistral", "[TOOL] [TOOL_CALLS] is no [ARGS]'s kin"},
      {"json_list", "<|act|>[1] [a]"},
      {"dsml", "<｜DSML｜calls> is a tag"}};
  for (const auto& [name, text] : prose) {
    EXPECT_EQ(read_reply(name, text), Reply{.content = text});
  }
}

TEST(Dialects, AValueThatLacksItsClosingTagIsNoRunnableCall) {
  const Phrases& glm = kPhrases.at("glm");
  EXPECT_TRUE(
      read_reply("glm", glm.before_text + "ls</tool_call>" + glm.call()).has_incomplete_call);
  EXPECT_TRUE(
      read_reply("glm", glm.call("ls<arg_key>count</arg_key><arg_value>1")).has_incomplete_call);
  EXPECT_EQ(read_reply("glm", glm.call("\na</arg_value>b\n")).tool_calls.at(0).arguments,
            R"({"text":"\na</arg_value>b\n"})");
}

}  // namespace
}  // namespace thinbit::test
