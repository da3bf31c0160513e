#include "cli/line_reader.h"

#include <histedit.h>

#include <cerrno>
#include <clocale>
#include <cstdio>
#include <new>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/output.h"

namespace thinbit::cli {
namespace {

constexpr int kHistoryLines = 1000;
constexpr std::size_t kMaxLineBytes = std::size_t{1} << 24;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

std::optional<std::string> read_plain_line() {
  std::string line;
  for (int c = std::getchar(); c != EOF; c = std::getchar()) {
    line += static_cast<char>(c);
    if (c == '\n') break;
    if (line.size() > kMaxLineBytes) fail("a line of input is over {} bytes long", kMaxLineBytes);
  }
  if (std::ferror(stdin) != 0) {
    fail("cannot read standard input: {}", std::generic_category().message(errno));
  }
  if (line.empty()) return std::nullopt;
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  return line;
}

}  // namespace

class LineReader::Editor {
 public:
  Editor() {
    // Under the "C" locale, libedit drops every character that is not ASCII.
    if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
    history_.reset(history_init());
    line_.reset(el_init("thinbit", stdin, stderr, stderr));
    if (!history_ || !line_) throw std::bad_alloc();
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kHistoryLines);
    el_set(line_.get(), EL_HIST, history, history_.get());
    el_set(line_.get(), EL_EDITOR, "emacs");
    el_set(line_.get(), EL_SIGNAL, 1);
    el_set(line_.get(), EL_PROMPT, +[](EditLine*) { return "> "; });
    el_source(line_.get(), nullptr);
  }

  /// With its newline; an empty string after Ctrl-C.
  std::optional<std::string> read_line() {
    const InterruptGuard guard(InterruptGuard::Waits::kAbort);
    int length = 0;
    const char* text = el_gets(line_.get(), &length);
    if (text == nullptr) {
      write_status("\n");
      el_reset(line_.get());
      return InterruptGuard::interrupted() ? std::optional<std::string>("") : std::nullopt;
    }
    std::string line = text;
    HistEvent event;
    if (line != "\n") history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  std::unique_ptr<History, decltype(&history_end)> history_{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> line_{nullptr, el_end};
};

LineReader::LineReader() : editor_(is_terminal(stdin) ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read_message() {
  std::string message;
  while (std::optional<std::string> line = editor_ ? editor_->read_line() : read_plain_line()) {
    if (line->empty()) return "";
    if (line->ends_with('\n')) line->pop_back();
    if (line->ends_with('\r')) line->pop_back();
    if (!line->ends_with('\\')) return message + *line;
    line->back() = '\n';
    message += *line;
  }
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace thinbit::cli
