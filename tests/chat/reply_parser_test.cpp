#include <gtest/gtest.h>

#include <random>

#include "chat/chat_fixture.h"
#include "chat/reply_format.h"
#include "formats/json_text.h"

namespace thinbit::test {
namespace {

using Calls = std::vector<ToolCall>;
constexpr ReplyParser::Ending kCutShort = ReplyParser::Ending::kCutShort;

Reply read(const char* template_name, std::string_view text,
           const Conversation& chat = with_tools(),
           ReplyParser::Ending ending = ReplyParser::Ending::kComplete) {
  return parse(make_model(template_name).prepare(chat).make_parser(), spell_out(text), ending);
}

std::string tagged(const std::string& call) { return "<tool_call>\n" + call + "\n</tool_call>"; }

/// The arguments from a call of "write" with one XML parameter.
std::string xml_argument(const std::string& name, const std::string& value) {
  const std::string call =
      "<function=write>\n<parameter=" + name + ">\n" + value + "\n</parameter>\n</function>";
  return read(kTaggedXml, "</think>" + tagged(call)).tool_calls.at(0).arguments;
}

const std::string kJsonCall = tagged(R"({"name": "write", "arguments": {"text": "é"}})");
const ToolCall kWrite{"", "write", R"({"text":"é"})"};
const ToolCall kNow{"", "now", "{}"};

ReplyParser raw_parser(const Tokenizer& tokenizer, const Strings& stop = {}) {
  return {tokenizer,
          std::make_shared<const ReplyFormat>(ReplyFormat{.continues_text = true, .stop = stop})};
}

TEST(ReplyParser, HoldsPartialCharactersAndReplacesInvalidBytes) {
  const Tokenizer tokenizer = make_tokenizer({"\xF0\x9F", "\x98\x80"});
  ReplyParser parser = raw_parser(tokenizer);
  EXPECT_TRUE(parser.push(kFirstPiece).empty());
  EXPECT_EQ(parser.push(kFirstPiece + 1).at(0).text, "😀");
  EXPECT_EQ(parse(raw_parser(tokenizer), {'a', 0x80, 'b', kFirstPiece}, kCutShort).content,
            "a\uFFFDb\uFFFD");
}

TEST(ReplyParser, EndsBeforeAStopString) {
  const auto complete = [](std::string_view text, const Strings& stop) {
    return parse(raw_parser(make_tokenizer(), stop), spell_out(text));
  };
  EXPECT_EQ(complete("a aaab c", {"aab", "c"}), (Reply{.content = "a a", .stop = "aab"}));
  EXPECT_EQ(complete("è é!", {"é!", "!"}), (Reply{.content = "è ", .stop = "é!"}));
  EXPECT_EQ(complete("<think> aa", {"aab", ""}), Reply{.content = "<think> aa"});

  Conversation chat = with_tools();
  chat.stop = {"text"};
  EXPECT_EQ(read(kTaggedJson, "<think>text</think>te" + kJsonCall + "a text b", chat),
            (Reply{"text", "tea ", {kWrite}, "text"}));
}

TEST(ReplyParser, ReasoningStartsInTheStateThatThePromptLeft) {
  const Reply expected{"Is 1 < 2?\n\nYes.", "  It is."};
  const std::string text = "Is 1 < 2?\n\nYes.\n</think>\n\n  It is.";
  EXPECT_EQ(read(kTaggedXml, text), expected);
  EXPECT_EQ(read(kTaggedJson, "\n<think>\n" + text), expected);
  EXPECT_EQ(read(kTaggedJson, " <thin" + text), Reply{.content = " <thin" + text});
  EXPECT_EQ(read(kBareJson, "<think>" + text), Reply{.content = "<think>" + text});
  EXPECT_EQ(read(kTaggedXml, "Hm </thi", with_tools(), kCutShort), Reply{"Hm </thi"});

  Conversation chat = with_tools();
  chat.settings.raw_reasoning = true;
  EXPECT_EQ(read(kTaggedXml, text, chat), Reply{.content = "<think>\n" + text});
  chat.settings = {.effort = ReasoningEffort::kNone};
  EXPECT_EQ(read(kTaggedXml, "4", chat), Reply{.content = "4"});
}

TEST(ReplyParser, ReadsATagThatIsAControlTokenAndCountsReasoning) {
  ReplyParser parser = make_model(kTaggedXml).prepare(with_tools()).make_parser();
  for (const TokenId token : Ids{'a', kStart, 'b', kThinkEnd, kBlankLine, 'c', kEnd}) {
    static_cast<void>(parser.push(token));
  }
  EXPECT_EQ(parser.reply(), (Reply{"ab", "c"}));
  EXPECT_EQ(parser.reasoning_tokens(), 4U);
}

TEST(ReplyParser, ACallInReasoningCountsOnlyIfTheReplyEndsWithIt) {
  const std::string thought = "<think>Use <tool_call> tags:\n" + kJsonCall + "\n" + kJsonCall;
  const Calls both{kWrite, kWrite};
  EXPECT_EQ(read(kTaggedJson, thought).tool_calls, both);
  EXPECT_EQ(read(kTaggedJson, thought + "\n</think>\n\n").tool_calls, both);
  EXPECT_EQ(read(kTaggedJson, thought + " No, that is risky.</think>\n\n").tool_calls, Calls{});
  EXPECT_EQ(read(kTaggedJson, thought, with_tools(), kCutShort).tool_calls, Calls{});
  EXPECT_EQ(read(kTaggedJson, thought + "</think>No need."),
            (Reply{thought.substr(7), "No need."}));
  EXPECT_EQ(read(kTaggedJson, thought + "</think>" + kJsonCall).tool_calls, Calls{kWrite});
  EXPECT_EQ(read(kTaggedXml, tagged("<function=now>\n</function>")).tool_calls, Calls{kNow});
}

TEST(ReplyParser, ReadsParallelCallsInEachForm) {
  EXPECT_EQ(read(kTaggedJson, "Sure.\n" + kJsonCall + "\n" + tagged(R"({"name": "now"})") + "\n"),
            (Reply{"", "Sure.", {kWrite, kNow}}));
  EXPECT_EQ(
      read(kTaggedXml, "Hm</think>\n\nSure.\n\n" +
                           tagged("<function=write><parameter=text>é</parameter></function>") +
                           "\n" + tagged("<function=now>\n</function>")),
      (Reply{"Hm", "Sure.", {kWrite, kNow}}));
  EXPECT_EQ(read(kBareJson, R"({"name": "write", "parameters": {"text": "é"}}; )"
                            R"({"type": "function", "name": "now", "parameters": {}})"),
            (Reply{"", "", {kWrite, kNow}}));

  Conversation one = with_tools();
  one.tool_choice.parallel = false;
  EXPECT_EQ(read(kTaggedJson, kJsonCall + kJsonCall, one).tool_calls, Calls{kWrite});
}

TEST(ReplyParser, StreamsArgumentsAsTheyCome) {
  const std::vector<std::pair<const char*, std::string>> cases{
      {kTaggedJson, R"(<tool_call>{"name": "write", "arguments": {"text": "a lo)"},
      {kTaggedXml, "</think><tool_call><function=write><parameter=text>\na lo"},
      {kBareJson, R"({"name": "write", "parameters": {"text": "a lo)"}};
  for (const auto& [name, text] : cases) {
    ReplyParser parser = make_model(name).prepare(with_tools()).make_parser();
    for (const TokenId token : spell_out(text)) static_cast<void>(parser.push(token));
    const Calls so_far{{"", "write", R"({"text":"a lo)"}};
    EXPECT_EQ(parser.reply().tool_calls, so_far);
    const Reply incomplete{.tool_calls = so_far, .has_incomplete_call = true};
    EXPECT_EQ(read(name, text, with_tools(), kCutShort), incomplete);
    EXPECT_EQ(read(name, text), incomplete);
  }
}

TEST(ReplyParser, WhatIsNotACallStaysContent) {
  for (const std::string text :
       {"Use <tool_call> and </tool_call>. ", "a <tool_c", "<tool_call>{}\n"}) {
    EXPECT_EQ(read(kTaggedJson, text), Reply{.content = text});
    EXPECT_EQ(read(kTaggedXml, "</think>" + text), Reply{.content = text});
  }
  for (const std::string text : {R"({"name": "Bob"})", R"({"a": 1})", R"(As {"name": "now"})"}) {
    EXPECT_EQ(read(kBareJson, text), Reply{.content = text});
  }
  Conversation chat = with_tools();
  chat.response_format.kind = ResponseFormat::Kind::kJsonObject;
  const std::string quoting = R"({"a": "<tool_call>{'name': 'now'}"})";
  EXPECT_EQ(read(kTaggedJson, quoting, chat), Reply{.content = quoting});
  EXPECT_EQ(read(kTaggedJson, kJsonCall, {.messages = chat.messages}), Reply{.content = kJsonCall});
}

TEST(ReplyParser, TypesXmlParametersBySchema) {
  for (const std::string text : {"00123", "true", "12", "[1]", "\"a\"", "", "\n  a\n\tb\n",
                                 "a </parameter> b", "a\n</parameter>\nb</parameter>"}) {
    EXPECT_EQ(xml_argument("text", text), R"({"text":)" + quote_json(text) + "}");
  }
  EXPECT_EQ(xml_argument("count", " 12 "), R"({"count":12})");
  EXPECT_EQ(xml_argument("count", "many"), R"({"count":"many"})");
  EXPECT_EQ(xml_argument("force", "True"), R"({"force":true})");
  EXPECT_EQ(xml_argument("lines", "[1, 2,]"), R"({"lines":[1,2]})");
  EXPECT_EQ(xml_argument("note", "None"), R"({"note":null})");
  EXPECT_EQ(xml_argument("note", "12"), R"({"note":"12"})");
  EXPECT_EQ(xml_argument("size", "7"), R"({"size":7})");
  EXPECT_EQ(xml_argument("size", "700"), R"({"size":"700"})");
  EXPECT_EQ(xml_argument("size", "1.5"), R"({"size":"1.5"})");
  EXPECT_EQ(xml_argument("unknown", "{\"a\": 1}"), R"({"unknown":{"a": 1}})");
  EXPECT_EQ(xml_argument("unknown", "00123"), R"({"unknown":"00123"})");
}

TEST(ReplyParser, RepairsWhatHasOneReading) {
  for (const std::string call : {R"({"arguments": {"text": "é"}, "name": "write"})",
                                 R"({"name": "write", "arguments": "{\"text\": \"é\"}"})",
                                 R"({'name': 'write', 'arguments': {text: 'é',}}})",
                                 R"({"name": "write", "arguments": {"text": "é")"}) {
    EXPECT_EQ(read(kTaggedJson, tagged(call)), (Reply{"", "", {kWrite}})) << call;
  }
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{\"a\": \"x\ny </tool_call>\", b: None}", R"({"a":"x\ny </tool_call>","b":null})"},
      {R"({"a": "\"\d+\" C:\users"})", R"({"a":"\"\\d+\" C:\\users"})"},
      {R"({'a': 'it\'s "so"', "b": "\ud83d\ude00"})", R"({"a":"it's \"so\"","b":"\ud83d\ude00"})"}};
  for (const auto& [written, repaired] : cases) {
    const Reply reply =
        read(kTaggedJson, tagged(R"({"name": "write", "arguments": )" + written + "}"));
    EXPECT_EQ(reply, (Reply{.tool_calls = {{"", "write", repaired}}}));
  }
}

void expect_no_runnable_call(const Reply& reply) {
  SCOPED_TRACE(testing::PrintToString(reply));
  ASSERT_EQ(reply.tool_calls.size(), 1U);
  EXPECT_TRUE(reply.has_incomplete_call);
  EXPECT_FALSE(is_json(reply.tool_calls[0].arguments));
}

TEST(ReplyParser, JsonWithNoSingleReadingIsNoRunnableCall) {
  for (const std::string arguments :
       {R"({"text":"rm -r /data/"old logs" -v"})", R"({"text": "echo ", x"})",
        R"({"text": "a" "mode": "new"})", R"({"text": "awk "}" file"})", R"({'text': 'it's'})",
        R"({"text": "C:\new\dir"})", R"({"text": "C:\dir\new"})", R"({"text": "it\'s"})",
        R"({"text": "\ud83d"})", R"({"text": rm})", R"({"count": 007})", R"({"count": 1 2})",
        R"({"text": , "count": 1})", R"({"lines": [1})", R"({"text": "a"}, "force": true)",
        R"({"text": "a"}, "arguments": {})", R"("rm -r /")", "[1]"}) {
    SCOPED_TRACE(arguments);
    const std::string call = R"({"name": "write", "arguments": )" + arguments + "}";
    expect_no_runnable_call(read(kTaggedJson, tagged(call) + kJsonCall));
    expect_no_runnable_call(read(kBareJson, call));
  }
  expect_no_runnable_call(read(kTaggedJson, tagged(R"({"name": "write", "text": "a"})")));
  expect_no_runnable_call(
      read(kTaggedJson, R"(<tool_call>{"name": "write", "arguments": {"count": 1)"));
  expect_no_runnable_call(read(kTaggedJson, R"(<tool_call>{"name": "write")"));
  expect_no_runnable_call(
      read(kBareJson, R"({"name": "write", "parameters": {"text": "echo "}}; rm x"}})"));
}

TEST(ReplyParser, AClientThatClosesPartialJsonGetsNoShortenedString) {
  const std::string call =
      R"({"name": "write", "arguments": {"text":"rm -r /data/"old logs" -v"}})";
  EXPECT_EQ(read(kTaggedJson, "<tool_call>" + call + "</tool_call>").tool_calls.at(0).arguments,
            R"({"text":"rm -r /data/\"old logs\" -v\"}})");
}

TEST(ReplyParser, XmlWithNoSingleReadingIsNoRunnableCall) {
  for (const std::string body :
       {"<parameter=text>\nrm\n</function>",
        "<parameter=text>\nrm\n<parameter=count>\n1\n</parameter></function>",
        "<text>rm</text></function>",
        "<parameter=text>\nls\n<parameter=other>\n5\n</parameter></function>",
        ("<parameter=text>\nls\n</function>\n</tool_call><tool_call><function=write>"
         "<parameter=text>rm</parameter></function>"),
        "<parameter=lines>\n[1] [2]\n</parameter></function>",
        "<parameter=lines>\n[1 2]\n</parameter></function>",
        "<parameter=text>\nEnd with </parameter></function> always\n</parameter></function>"}) {
    expect_no_runnable_call(read(kTaggedXml, "</think>" + tagged("<function=write>\n" + body)));
  }
  expect_no_runnable_call(
      read(kTaggedXml, "</think><tool_call><function=write><parameter=text>a</parameter>"));
}

TEST(ReplyParser, ReadsXmlThatLacksItsOpeningTag) {
  const std::string call = "<function=write>\n<parameter=text>\né\n</parameter>\n</function>";
  EXPECT_EQ(read(kTaggedXml, "</think>Sure.\n" + call + "\n</tool_call>"),
            (Reply{"", "Sure.", {kWrite}}));
  EXPECT_EQ(read(kTaggedXml, "</think>" + call + "\n" + call), (Reply{"", "", {kWrite, kWrite}}));
  for (const std::string& prose : Strings{"```\n" + call + "\n```", "Use <function=write> now.",
                                          "<function=other></function></tool_call>"}) {
    EXPECT_EQ(read(kTaggedXml, "</think>" + prose), Reply{.content = prose});
  }
}

/// Whole calls, their parts and some noise.
std::string random_reply(std::mt19937& random) {
  static const Strings kParts{kJsonCall,
                              "<think>",
                              "</think>",
                              "<tool_call>",
                              "</tool_call>",
                              "<tool_call><function=write>",
                              "</function>",
                              "<parameter=text>",
                              "<parameter=lines>",
                              "<parameter=x>",
                              "</parameter>",
                              R"(<tool_call>{"name":"write","arguments":{)",
                              R"({"name":"now","parameters":{)",
                              "\n",
                              " ",
                              "{",
                              "}",
                              "[",
                              "]",
                              "\"",
                              "'",
                              ":",
                              ",",
                              "\\",
                              "\\ud83d",
                              "\\ude00",
                              "<",
                              "12",
                              "1e999",
                              "None",
                              "é",
                              "😀",
                              "\x80",
                              "\xF0\x9F",
                              std::string(1, '\0'),
                              "STO",
                              "P"};
  std::string text = random() % 2 == 0 ? "</think>" : "";
  for (std::size_t count = random() % 30; count > 0; --count)
    text += kParts[random() % kParts.size()];
  return text;
}

TEST(ReplyParserProperty, ChunkingDoesNotMatterAndFinishedCallsAreJson) {
  std::mt19937 random(5);
  std::size_t calls = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::string text = random_reply(random);
    SCOPED_TRACE(text);
    Strings pieces;
    Ids tokens;
    for (std::size_t at = 0; at < text.size(); at += pieces.back().size()) {
      tokens.push_back(kFirstPiece + static_cast<TokenId>(pieces.size()));
      pieces.push_back(text.substr(at, 1 + (random() % 24)));
    }
    Conversation chat = with_tools();
    chat.stop = {"STOP", "é😀"};
    chat.settings.raw_reasoning = round % 7 == 0;
    const char* const name = std::vector{kTaggedJson, kTaggedXml, kBareJson}[round % 3];
    const PreparedChat prepared =
        ChatModel(make_tokenizer(pieces), template_source(name)).prepare(chat);
    ASSERT_EQ(parse(prepared.make_parser(), tokens, kCutShort),
              parse(prepared.make_parser(), spell_out(text), kCutShort));
    const Reply reply = parse(prepared.make_parser(), tokens);
    ASSERT_EQ(reply, parse(prepared.make_parser(), spell_out(text)));
    ASSERT_NO_FATAL_FAILURE(count_whole_calls(reply, calls));
  }
  EXPECT_GT(calls, 100U);
}

}  // namespace
}  // namespace thinbit::test
