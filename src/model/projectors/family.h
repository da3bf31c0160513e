#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "model/encoder_blocks.h"
#include "model/hf_config.h"
#include "model/key_writer.h"
#include "model/projector.h"
#include "model/tensor_renamer.h"

// What the families of projectors have in common. Their keys follow "clip.vision.".

namespace thinbit::projectors {

inline constexpr std::size_t kMaxPatch = 256;
inline constexpr std::size_t kMaxMerge = 16;
inline constexpr std::size_t kMaxTileSide = 4096;

/// Gives a folder's vision encoder the keys and tensor names of an mmproj file.
struct VisionImporter {
  const HfConfig& whole;      ///< config.json
  const HfConfig& config;     ///< its vision_config
  const HfConfig& processor;  ///< the image processor's settings
  KeyWriter keys;
  const TensorTable& tensors;
  TensorRenamer renamer;
  std::vector<std::string> modules;  ///< all the tensors under these have to be used

  /// What precedes `ending` in the name of a tensor of the vision encoder.
  std::string module_of(std::string_view ending);
  /// Applies the rules to each layer, which is `stack` and a number, and returns their prefixes.
  std::vector<LayerPrefixes> import_layers(const std::string& stack, std::size_t layers,
                                           const std::vector<TensorRule>& rules);
  /// Refuses an activation other than GELU's tanh form.
  void require_gelu_tanh(const char* key) const;
};

/// Each is a function in this folder, and one entry in projector.cpp.
struct Family {
  std::string_view name;                   ///< clip.projector_type
  std::vector<std::string_view> hf_names;  ///< model_type in config.json
  /// Appends the steps, and fills in all of the projector but its name and model.
  void (*build)(ModelBuilder&, const ImageTokens&, Projector&) = nullptr;
  void (*import)(VisionImporter&) = nullptr;
  Resampling filter = Resampling::kBicubic;  ///< unless a folder says otherwise
};

Family idefics3();
Family gemma3();
Family gemma4v();
Family gemma4uv();
Family qwen3vl_merger();

[[nodiscard]] std::string repeated(std::string_view filler, std::size_t count);

/// The projection of a patch, whose weights may have the shape of a convolution's.
Value embed_patches(ModelBuilder& b, Value pixels);
/// Layers with LayerNorm before attention and before a GELU MLP, and then a last LayerNorm.
Value vision_transformer(ModelBuilder& b, Value x, std::optional<Value> turns = {});
/// Adds an input for 2D RoPE. Half of the pairs turn with each axis: first the row, or the column.
Value axial_rope(ModelBuilder& b, Projector& projector, std::size_t head_size, double base,
                 bool rows_first);

struct WeightedRow {
  std::size_t row = 0;
  float weight = 1;
};
using PositionTerm = std::function<WeightedRow(const PatchPlace&, std::size_t index)>;

/// A patch's position embedding, which is the sum of so many `terms` from the rows of `table`.
Value embed_positions(ModelBuilder& b, Projector& projector, const Matrix& table, std::size_t terms,
                      const PositionTerm& term);

}  // namespace thinbit::projectors
