#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "cli/flags/flags.h"

namespace thinbit::cli {

/// Reads a file, and fails, naming it, unless it starts as a usable image does.
[[nodiscard]] std::string read_image_file(const std::filesystem::path& path);

/// The images of the user's next message.
struct ImageInput {
  std::vector<std::string> files;

  void declare(Flags& flags);
  /// Appends a user's message, with the images before its text.
  void add_message(const std::string& text, Conversation& conversation) const;
};

}  // namespace thinbit::cli
