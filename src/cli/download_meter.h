#pragma once

#include <string>
#include <string_view>

#include "engine/stopwatch.h"
#include "hub/hub.h"

namespace thinbit::cli {

/// Shows downloads on standard error: a bar on a terminal, otherwise one line for each file.
class DownloadMeter {
 public:
  DownloadMeter() = default;
  ~DownloadMeter() { end_line(); }
  DownloadMeter(const DownloadMeter&) = delete;
  DownloadMeter& operator=(const DownloadMeter&) = delete;

  void update(const DownloadProgress& progress);
  void notice(std::string_view text);

 private:
  void draw(const DownloadProgress& progress);
  void end_line() noexcept;

  std::string file_;
  Stopwatch since_start_;
  Stopwatch since_drawn_;
  bool line_open_ = false;
};

}  // namespace thinbit::cli
