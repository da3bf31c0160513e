#include "cli/flags/image_flags.h"

#include "base/bytes.h"
#include "base/os/mapped_file.h"
#include "formats/diagnostics.h"
#include "image/decode.h"

namespace thinbit::cli {

std::string read_image_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = as_text(file.bytes());
  within(path.string(), [&] { static_cast<void>(measure_image(bytes)); });
  return std::string(bytes);
}

void ImageInput::declare(Flags& flags) {
  flags.push_back({"--image", "FILE", "A JPEG, PNG or WebP image for the prompt; may be repeated",
                   [this](std::string_view path) { files.push_back(read_image_file(path)); }});
}

void ImageInput::add_message(const std::string& text, Conversation& conversation) const {
  std::string content;
  for (const std::string& file : files) content += conversation.add_image(file);
  conversation.messages.push_back({"user", content + text});
}

}  // namespace thinbit::cli
