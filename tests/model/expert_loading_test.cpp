// Mixtures of experts, from GGUF files and Hugging Face folders.

#include <gtest/gtest.h>

#include <numeric>

#include "backend/memory_plan.h"
#include "formats/gguf/gguf.h"
#include "formats/quantize/random_weights.h"
#include "loading_fixture.h"
#include "model_facts.h"
#include "support/expect_error.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

TinyModel small_mixture(const char* architecture) {
  return {.architecture = architecture,
          .type = "bf16",
          .hidden_size = 64,
          .intermediate_size = 96,
          .head_size = 32,
          .net_head_size = 32,
          .expert_size = 32};
}

class ExpertLoading : public LoadingTest {
 protected:
  template <class T>
  Model load_with_key(const std::string& key, const T& value) {
    GgufWriter changed = file;
    changed.set("qwen3moe." + key, value);
    return load(changed);
  }
  Model load_with_setting(const std::string& key, const std::string& json) {
    HfFolder changed = folder;
    changed.config[key] = json;
    return load(changed);
  }

  static const Experts& last_experts(const Model& model) {
    return std::get<Experts>(model.body.back());
  }

  TinyModel tiny = small_mixture("qwen3moe");
  GgufWriter file = tiny.gguf();
  HfFolder folder = tiny.hugging_face();
};

TEST_F(ExpertLoading, EachNvfp4ExpertHasAScaleOfItsOwn) {
  const TensorType& nvfp4 = tensor_type("nvfp4");
  GgufWriter::Tensor& up = file.tensor("blk.1.ffn_up_exps.weight");
  std::vector<float> scales(last_experts(load(file)).count());
  std::iota(scales.begin(), scales.end(), 2.0F);
  up.type_id = nvfp4.gguf_id;
  up.data = random_matrix_bytes(nvfp4, scales.size() * tiny.expert_size, tiny.hidden_size, 1);
  file.add_tensor("blk.1.ffn_up_exps.scale", tensor_type("f32"), {scales.size()},
                  std::as_bytes(std::span(scales)));
  const Model model = load(file);
  for (std::size_t expert = 0; expert < scales.size(); ++expert) {
    EXPECT_EQ(last_experts(model).up[expert].scale, scales[expert]);
    EXPECT_EQ(last_experts(model).gate[expert].scale, 1);
  }
}

TEST_F(ExpertLoading, TheRouterAndTheSharedExpertComeBeforeTheExperts) {
  const ModelFile hybrid = open(small_mixture("qwen35moe").gguf());
  const Model model = hybrid.model();
  const std::span layer = std::span(model.body).last(5);
  const auto& out = std::get<Projection>(layer[0]);
  const auto& router = std::get<Projection>(layer[1]);
  const auto& shared = std::get<Projection>(layer[3]);
  const Experts& experts = last_experts(model);
  EXPECT_EQ(out.epilogue, Epilogue::kAdd);
  EXPECT_EQ(router.label, "router");
  EXPECT_TRUE(router.precise);
  EXPECT_EQ(router.matrices.at(1).rows, 1U);
  EXPECT_EQ(router.norm->weight, experts.norm.weight);
  EXPECT_EQ(std::get<Projection>(layer[2]).label, "shared_gate_up");
  EXPECT_EQ(shared.label, "shared_down");
  EXPECT_EQ(shared.epilogue, Epilogue::kStore);
  EXPECT_EQ(std::tuple(experts.input, experts.router, experts.shared),
            std::tuple(out.output, router.output, shared.output));
  EXPECT_EQ(hybrid.summary().blocks.at(1).sizes,
            "5 of 8 for each token, intermediate size 32, and a shared one of 96");

  const WeightBytes bytes = weight_bytes(model);
  EXPECT_EQ(bytes.experts, 2U * 8 * 3 * 32 * 64 * 2);
  EXPECT_EQ(bytes.used_experts, bytes.experts / 8 * 5);
}

TEST_F(ExpertLoading, EveryWayOfStoringExpertsGivesTheSameModel) {
  const std::string expected = facts_of(load(file));
  EXPECT_EQ(facts_of(load(folder)), expected);
  tiny.fused_experts = true;
  EXPECT_EQ(facts_of(load(tiny.gguf())), expected);
  folder = tiny.hugging_face();
  EXPECT_EQ(facts_of(load(folder)), expected);
  folder.config["num_local_experts"] = folder.config.extract("num_experts").mapped();
  EXPECT_EQ(facts_of(load(folder)), expected);
}

TEST_F(ExpertLoading, GraniteMayHaveTheNamesThatOtherFamiliesHave) {
  folder = small_mixture("granitemoe").hugging_face();
  const std::string expected = facts_of(load(folder));
  for (const std::string layer :
       {"model.layers.0.block_sparse_moe.", "model.layers.1.block_sparse_moe."}) {
    for (const auto& [from, to] : {std::pair{"input_linear.weight", "experts.gate_up_proj"},
                                   {"output_linear.weight", "experts.down_proj"},
                                   {"router.layer.weight", "router.weight"}}) {
      folder.tensors[layer + to] = folder.tensors.extract(layer + from).mapped();
    }
  }
  EXPECT_EQ(facts_of(load(folder)), expected);
}

TEST_F(ExpertLoading, ObeysWhetherWeightsAreNormalised) {
  EXPECT_TRUE(last_experts(load(file)).normalized);
  EXPECT_FALSE(last_experts(load_with_key("expert_weights_norm", false)).normalized);
  file.set("qwen3moe.expert_weights_norm", false);
  EXPECT_TRUE(last_experts(load_with_key("expert_gating_func", 3U)).normalized);

  folder.config.erase("norm_topk_prob");  // which is false by default
  const ModelFile plain = open(folder);
  EXPECT_FALSE(last_experts(plain.model()).normalized);
  EXPECT_FALSE(last_experts(convert_to(plain, "f16").model()).normalized);
  const std::vector<std::string> warnings = convert::make_plan(plain, tensor_type("f16")).warnings;
  EXPECT_EQ(std::ranges::count_if(warnings,
                                  [](const std::string& warning) {
                                    return warning.find("norm_topk_prob") != std::string::npos;
                                  }),
            1);
}

TEST_F(ExpertLoading, RefusesOtherRoutingByName) {
  const std::string usual = facts_of(load(file));
  EXPECT_EQ(facts_of(load_with_key("expert_gating_func", 1U)), usual);
  EXPECT_EQ(facts_of(load_with_key("expert_weights_scale", 1.0F)), usual);
  EXPECT_EQ(facts_of(load_with_key("expert_group_count", 1U)), usual);
  EXPECT_ERROR(load_with_key("expert_gating_func", 2U), "softmax", "expert_gating_func = 2");
  EXPECT_ERROR(load_with_key("expert_weights_scale", 2.5F), "expert_weights_scale = 2.5");
  EXPECT_ERROR(load_with_key("expert_group_count", 4U), "groups", "expert_group_count = 4");
  EXPECT_ERROR(load_with_key("leading_dense_block_count", 1U), "dense layer");
  EXPECT_ERROR(load_with_key("expert_shared_feed_forward_length", 64U), "shared expert");
  EXPECT_ERROR(load_with_key("expert_count", 513U), "expert_count", "512");
  EXPECT_ERROR(load_with_key("expert_count", 6U), "blk.0.ffn_gate_exps.weight", "5 of 6");
  EXPECT_ERROR(load_with_key("expert_used_count", 9U), "expert_used_count", "between 1 and 8");
  EXPECT_ERROR(load_with_key("expert_feed_forward_length", 64U), "blk.0.ffn_gate_exps.weight");
  for (const char* name :
       {"blk.1.exp_probs_b.bias", "blk.0.ffn_gate_inp.bias", "blk.0.ffn_up_exps.bias"}) {
    GgufWriter changed = file;
    changed.add_tensor(name, tensor_type("f32"), {8}, Bytes(32));
    EXPECT_ERROR(load(changed), name, "not supported");
  }
}

TEST_F(ExpertLoading, RefusesRotatedExperts) {
  tiny.rotation_block = 32;
  file = tiny.gguf();
  EXPECT_TRUE(std::get<Projection>(load(file).body[1]).rotation);
  file.set("prism.hadamard.weight_names", std::vector<std::string>{"blk.1.ffn_down_exps.weight"});
  EXPECT_ERROR(load(file), "rotated", "blk.1.ffn_down_exps.weight");
}

TEST_F(ExpertLoading, NamesWhatIsWrongWithAFolder) {
  EXPECT_EQ(facts_of(load_with_setting("mlp_only_layers", "[]")), facts_of(load(folder)));
  EXPECT_ERROR(load_with_setting("mlp_only_layers", "[0]"), "dense layer", "mlp_only_layers");
  EXPECT_ERROR(load_with_setting("decoder_sparse_step", "2"), "dense layer", "decoder_sparse_step");
  EXPECT_ERROR(load_with_setting("num_experts", "null"), "'num_experts'", "missing");
  EXPECT_ERROR(load_with_setting("num_experts", "9"), "model.layers.0.mlp.experts.8.gate_proj");
  EXPECT_ERROR(load_with_setting("num_experts", "7"), "model.layers.0.mlp.experts.7.");
  EXPECT_ERROR(load_with_setting("moe_intermediate_size", "64"), "mlp.experts.0.gate_proj.weight");
  const std::string odd = "model.layers.1.mlp.experts.3.up_proj.weight";
  folder.tensors.at(odd).dtype = "F16";
  EXPECT_ERROR(load(folder), odd, "before it");

  tiny.fused_experts = true;
  folder = tiny.hugging_face();
  EXPECT_ERROR(load_with_setting("num_experts", "7"), "mlp.experts.gate_up_proj", "7 experts");
}

TEST_F(ExpertLoading, QuantisingSparesTheRouters) {
  TinyModel hybrid = small_mixture("qwen35moe");
  hybrid.hidden_size = hybrid.intermediate_size = hybrid.expert_size = 128;
  hybrid.value_heads = 4;
  hybrid.experts = hybrid.used_experts = 2;
  const ModelFile source = open(hybrid.hugging_face());
  const auto check = [](const Model& model, const char* type) {
    EXPECT_EQ(last_experts(model).down.back().type, &tensor_type(type));
    const auto& router = std::get<Projection>(model.body[model.body.size() - 4]);
    for (const Matrix& matrix : router.matrices) EXPECT_EQ(matrix.type, &tensor_type("f32"));
  };
  check(open(hybrid.hugging_face(), {.quant = "q4_0", .threads = 2}).model(), "q4_0");
  check(convert_to(source, "pq2_0").model(), "pq2_0");

  const ModelFile halves = convert_to(source, "bf16");
  EXPECT_EQ(halves.gguf()->tensors().get("blk.1.ffn_up_exps.weight").shape,
            (std::vector<std::size_t>{2, 128, 128}));
  const ModelFile ternary = convert_to(halves, "pq2_0");
  check(ternary.model(), "pq2_0");
  check(convert_to(ternary, "ptq1_0").model(), "ptq1_0");
}

}  // namespace
}  // namespace thinbit::test
