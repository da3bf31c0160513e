#include "cli/download_meter.h"

#include <algorithm>

#include "base/terminal.h"
#include "cli/output.h"

namespace thinbit::cli {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr std::size_t kBarWidth = 24;

}  // namespace

void DownloadMeter::update(const DownloadProgress& progress) {
  if (progress.file != file_) {
    end_line();
    file_ = progress.file;
    since_start_ = {};
    note("downloading {} ({}, file {} of {})", file_, format_bytes(progress.total),
         progress.file_index + 1, progress.file_count);
  }
  const bool due = progress.done == progress.total || since_drawn_.seconds() >= kRedrawSeconds;
  if (due && is_terminal(stderr)) draw(progress);
}

void DownloadMeter::notice(std::string_view text) {
  end_line();
  note("{}", text);
}

void DownloadMeter::draw(const DownloadProgress& progress) {
  const std::uint64_t percent =
      progress.done >= progress.total ? 100 : progress.done * 100 / progress.total;
  const auto gained =
      static_cast<double>(progress.done - std::min(progress.done, progress.resumed));
  std::string line =
      fmt::format("[{:<{}}] {:3}%  {}  {:.1f} MB/s", std::string(percent * kBarWidth / 100, '#'),
                  kBarWidth, percent, format_bytes(progress.done),
                  gained / 1e6 / std::max(since_start_.seconds(), kRedrawSeconds));
  line.resize(terminal_width(stderr) - 1, ' ');  // covers the old line, and never wraps
  write_status('\r' + line);
  line_open_ = true;
  since_drawn_ = {};
}

void DownloadMeter::end_line() noexcept {
  if (line_open_) write_status("\n");
  line_open_ = false;
}

}  // namespace thinbit::cli
