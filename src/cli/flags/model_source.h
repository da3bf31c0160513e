#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/flags/flags.h"
#include "model/model_file.h"
#include "model/projector.h"

namespace thinbit::cli {

Flag q2_layout_flag(std::optional<std::string>& layout);

/// The flags that say which model to use.
class ModelSource {
 public:
  /// What the command reads. A download is refused beforehand if that could not be read.
  enum class Parts : std::uint8_t { kAll, kWeights, kTokenizer };

  ModelSource() = default;
  explicit ModelSource(Parts parts) : parts_(parts) {}

  void declare(Flags& flags);
  /// For a command that takes images.
  void declare_projector(Flags& flags);
  void drop_projector() { takes_images_ = false; }
  /// Unset if no vision encoder is to be used.
  [[nodiscard]] std::optional<ImageTokens> images() const {
    return takes_images_ ? std::optional(image_tokens_) : std::nullopt;
  }
  [[nodiscard]] bool encodes_on_gpu() const { return encodes_on_gpu_; }

  /// Downloads the model, if need be. `threads` is for quantising.
  [[nodiscard]] LocalModel locate(int threads = 0) const;

  /// Another model, which is read as its files say, and is offline if this is.
  [[nodiscard]] ModelSource other(std::optional<std::string> path,
                                  std::optional<std::string> repository) const;

  /// The same model, from what has been downloaded.
  [[nodiscard]] ModelSource offline() const;
  /// A model on disk, to which these flags apply as far as they can. If it `owns_folder`, an mmproj
  /// file there is its own.
  [[nodiscard]] ModelSource at(const std::filesystem::path& path, bool owns_folder) const;

  [[nodiscard]] bool is_given() const { return path_ || repository_ || file_; }
  [[nodiscard]] bool names_projector() const { return projector_.has_value(); }
  /// What was given to -m.
  [[nodiscard]] const std::optional<std::string>& path() const { return path_; }
  /// What was given to -hf, or the last part of the path.
  [[nodiscard]] std::string name() const;

 private:
  Parts parts_ = Parts::kAll;
  std::optional<std::string> path_;
  std::optional<std::string> repository_;
  std::optional<std::string> file_;
  std::optional<std::string> quant_;
  std::optional<std::string> q2_layout_;
  RopeOverride rope_;
  bool offline_ = false;
  std::optional<std::string> projector_;
  bool owns_folder_ = false;
  bool takes_images_ = false;
  bool encodes_on_gpu_ = true;
  ImageTokens image_tokens_;
};

}  // namespace thinbit::cli
