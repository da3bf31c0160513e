#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace thinbit {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;         ///< holds the models--owner--name folders
  std::string token;                   ///< sent to the endpoint alone; empty for none
  std::filesystem::path certificates;  ///< trusted authorities; empty for the system's
  bool offline = false;                ///< use the cache, and never the network

  int attempts = 5;                                 ///< failures in a row, with no byte gained
  std::chrono::milliseconds retry_delay{500};       ///< doubles after each of them
  std::chrono::milliseconds stall_timeout{30'000};  ///< the longest wait for a connection or a byte

  /// Reads the variables and the token file that huggingface_hub reads.
  static HubSettings from_environment();
};

struct DownloadProgress {
  std::string_view file;
  std::size_t file_index = 0;  ///< from 0, among the files that the cache lacks
  std::size_t file_count = 0;
  std::uint64_t done = 0;  ///< bytes of this file, including `resumed`
  std::uint64_t total = 0;
  std::uint64_t resumed = 0;  ///< bytes that an earlier run left
};

/// Either may be empty. To cancel, throw from one: the bytes so far are kept for the next run.
struct HubObserver {
  /// Called often; once a file is whole, with done == total.
  std::function<void(const DownloadProgress&)> progress;
  /// One line for the user: a retry, a wait for another process, a cached copy used unchecked.
  std::function<void(std::string_view)> notice;

  void notify(std::string_view message) const {
    if (notice) notice(message);
  }
};

struct FetchedModel {
  std::filesystem::path path;  ///< a GGUF file (the first, of shards) or a safetensors folder
  std::string quantize_to;     ///< for a folder, the type asked for, in lower case; else empty
};

/// Makes every file of the model `owner/repo[:quant]` present and verified in the cache.
FetchedModel fetch_model(std::string_view reference, const HubSettings& settings,
                         const HubObserver& observer = {});

}  // namespace thinbit
