// Ministral 3, Devstral Small 2 and Mistral Small 3: Llama, with queries that grow with position.

#include <cmath>

#include "model/blocks.h"
#include "model/gguf_normalizer.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

constexpr std::string_view kBeta = "attention.temperature_scale";
constexpr std::string_view kLogMultiplier = "rope.scaling.yarn_log_multiplier";

/// The key holds config.json's mscale_all_dim, which divides the usual magnitude out again.
void divide_magnitude(const ModelKeys& keys, RopeSettings& rope) {
  const auto weight = keys.get<double>(kLogMultiplier, 0);
  const auto* yarn = std::get_if<YarnScaling>(&rope.scaling);
  // A stated magnitude replaces the computed one, as in transformers.
  if (yarn == nullptr || yarn->extrapolation == 0 || keys.has("rope.scaling.yarn_attn_factor"))
    return;
  rope.mscale /= yarn_mscale(yarn->factor, weight);
}

void build_mistral3(ModelBuilder& b) {
  QueryTemperature temperature;
  if (b.keys.get<double>(kBeta, 0) != 0) {
    temperature = {static_cast<float>(b.keys.positive(kBeta)),
                   static_cast<int>(original_context(b.keys))};
  }
  plain_decoder(b, b.embed(), {.adjust_rope = divide_magnitude, .temperature = temperature});
}

void normalize_mistral3(GgufNormalizer& file) {
  file.alias_key("rope.scaling.mscale_all_dim", kLogMultiplier);
  file.alias_key("rope.scaling_beta", kBeta);
  if (const char* key = "rope.scaling.mscale"; file.stated.get<double>(key, 1) != 1) {
    file.stated.refuse(key, "an mscale other than 1");
  }
}

void import_mistral3(Importer& importer) {
  const HfConfig& config = importer.config;
  const std::string type = config.text("model_type", "mistral");
  if (type == "ministral3") {
    importer.add_defaults(R"({
      "rms_norm_eps": 1e-5, "max_position_embeddings": 262144, "rope_parameters": {
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
        "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})");
    if (const auto rope = rope_object(config); rope && rope->is_on("llama_4_scaling_beta")) {
      importer.keys.number(kBeta, rope->positive("llama_4_scaling_beta"));
      importer.keys.count("rope.scaling.original_context_length",
                          rope->count("original_max_position_embeddings", kMaxTrainedContext));
    }
  } else if (type == "mistral") {
    importer.add_defaults(R"({"sliding_window": 4096})");
  } else {
    config.refuse("model_type", "a text model other than ministral3 and mistral");
  }
  if (config.has("sliding_window") &&
      config.number("sliding_window") < config.number("max_position_embeddings")) {
    config.refuse("sliding_window", "sliding-window attention in this architecture");
  }
  importer.import_decoder();
}

}  // namespace

Architecture mistral3() {
  return {.name = "mistral3",
          .hf_names = {"mistral3", "ministral3"},
          .build = build_mistral3,
          .import = import_mistral3,
          .normalize = normalize_mistral3,
          .gguf_pairing = Rope::Pairing::kAdjacent,
          .has_rope_divisors = true};
}

}  // namespace thinbit::architectures
