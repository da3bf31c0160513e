// Qwen3, dense or with experts, and the Bonsai models up to 8B.

#include "model/blocks.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

void import_qwen3moe(Importer& importer) {
  importer.import_experts({.normalized = false});
  importer.import_decoder({{"mlp.gate", "ffn_gate_inp"}});
}

}  // namespace

Architecture qwen3() {
  return {.name = "qwen3", .hf_names = {"qwen3"}, .build = [](ModelBuilder& b) {
            plain_decoder(b, b.embed(), {.qk_norm = true});
          }};
}

Architecture qwen3moe() {
  return {.name = "qwen3moe",
          .hf_names = {"qwen3_moe"},
          .build =
              [](ModelBuilder& b) {
                plain_decoder(b, b.embed(), {.qk_norm = true}, FeedForward::kExperts);
              },
          .import = import_qwen3moe};
}

}  // namespace thinbit::architectures
