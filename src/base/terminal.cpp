#include "base/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>

namespace thinbit {
namespace {

// Global, because a signal handler can reach nothing else.
std::atomic<bool> interrupt_seen;

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

std::size_t terminal_width(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void ignore_write_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

InterruptGuard::InterruptGuard(Waits waits) {
  interrupt_seen = false;
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_seen = true; };
  action.sa_flags = waits == Waits::kResume ? SA_RESTART : 0;
  sigaction(SIGINT, &action, &previous_);
}

InterruptGuard::~InterruptGuard() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptGuard::interrupted() { return interrupt_seen; }

}  // namespace thinbit
