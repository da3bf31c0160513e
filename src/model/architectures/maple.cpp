// Maple: Qwen3's mixture with ternary matrices and clamped experts. Three layers in four slide, and
// only those have RoPE.

#include "model/experts.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

constexpr std::size_t kMapleSlidingPeriod = 4;
constexpr std::string_view kClamp = "swiglu_clamp_exp";

void build_maple(ModelBuilder& b) {
  const Value last = stack_layers(b, b.embed(), [&](const Layer& layer, Value x) {
    if (layer.keys.get<double>(kClamp, kGluLimit) != kGluLimit) {
      layer.keys.refuse(kClamp, fmt::format("a clamp other than {}", kGluLimit));
    }
    x = b.add(x, self_attention(layer, x,
                                {.qk_norm = true,
                                 .sliding_period = kMapleSlidingPeriod,
                                 .sliding_rope = SlidingRope::kOnly}));
    return add_experts(layer, x, {.activation = Activation::kClampedSilu});
  });
  b.output_logits(last, b.norm("output_norm", last.size));
}

void import_maple(Importer& importer) {
  const HfConfig& config = importer.config;
  if (const char* key = "nope_on_global_attention"; !config.flag(key, true)) {
    config.refuse(key, "RoPE in other layers than the sliding ones");
  }
  const std::size_t layers = importer.import_sliding_layers(kMapleSlidingPeriod).size();
  importer.keys.set(kClamp, std::vector<float>(layers, kGluLimit));
  importer.import_experts({});
  importer.model_rules = {{"word_embeddings", "token_embd"}};
  importer.import_decoder({{"mlp.gate", "ffn_gate_inp"}});
}

}  // namespace

Architecture maple() {
  return {.name = "maple",
          .hf_names = {"maple"},
          .build = build_maple,
          .import = import_maple,
          .rotary_share = 0.5,
          .has_float_tables = true};
}

}  // namespace thinbit::architectures
