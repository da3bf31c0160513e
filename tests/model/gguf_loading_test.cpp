#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <set>

#include "backend/memory_plan.h"
#include "base/error.h"
#include "model/model_file.h"
#include "model_facts.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"
#include "tokenizer/tokenizer.h"

namespace thinbit::test {
namespace {

std::string rope_of(const ModelFile& file) {
  const std::vector<BlockSummary> blocks = file.summary().blocks;
  return std::ranges::find(blocks, "RoPE", &BlockSummary::kind)->sizes;
}

class GgufLoading : public testing::Test {
 protected:
  ModelFile open(const GgufWriter& writer, const LoadOptions& options = {}) {
    // A new name each time: an earlier file may still be mapped.
    const auto path = dir / (std::to_string(files_++) + "-model.gguf");
    writer.write(path);
    return ModelFile(path, options);
  }

  Model load(const GgufWriter& writer) { return open(writer).model(); }
  std::string facts(const GgufWriter& writer) { return facts_of(load(writer)); }

  template <class T>
  [[nodiscard]] GgufWriter with(std::string_view key, const T& value) const {
    GgufWriter changed = file;
    changed.set(key, value);
    return changed;
  }

  [[nodiscard]] GgufWriter without(std::string_view name) const {
    GgufWriter changed = file;
    changed.erase(name);
    return changed;
  }

  [[nodiscard]] GgufWriter with_tensor(const std::string& name, std::size_t size,
                                       float value = 1) const {
    GgufWriter changed = without(name);
    const std::vector<float> values(size, value);
    changed.add_tensor(name, tensor_type("f32"), {size}, std::as_bytes(std::span(values)));
    return changed;
  }

  void use_yarn() {
    file.set("qwen3.rope.scaling.type", "yarn");
    file.set("qwen3.rope.scaling.factor", 4.0F);
    file.set("qwen3.rope.scaling.original_context_length", 128U);
  }

  TempDir dir;
  /// As in Bonsai 4B, the head size is not width / heads.
  const TinyModel tiny{.type = "q1_0", .hidden_size = 128, .intermediate_size = 256};
  GgufWriter file = tiny.gguf();

 private:
  int files_ = 0;
};

TEST_F(GgufLoading, MakesFiveStepsOfEachLayer) {
  const Model model = load(file);
  ASSERT_EQ(model.body.size(), 11U);
  std::string labels;
  for (const auto* steps : {&model.body, &model.head}) {
    for (const Step& step : *steps) {
      const auto* projection = std::get_if<Projection>(&step);
      labels += (projection != nullptr ? projection->label : "-") + " ";
    }
  }
  EXPECT_EQ(labels, "- qkv - out gate_up down qkv - out gate_up down head ");
  EXPECT_EQ(std::get<Attention>(model.body[2]).head_size, 64U);
  EXPECT_EQ(model.buffer_sizes.at(model.logits), 263U);
}

TEST_F(GgufLoading, MatricesAreViewsOfTheFile) {
  const Model model = load(file);
  const auto& qkv = std::get<Projection>(model.body[1]).matrices;
  EXPECT_EQ(qkv[1].bytes.data(), qkv[0].bytes.data() + qkv[0].bytes.size());
  EXPECT_TRUE(std::ranges::equal(qkv[1].bytes, file.tensor("blk.0.attn_k.weight").data));
}

TEST_F(GgufLoading, ATiedHeadIsTheEmbeddingTable) {
  const Model model = load(without("output.weight"));
  EXPECT_EQ(std::get<Projection>(model.head[0]).matrices[0].bytes.data(),
            std::get<Embedding>(model.body[0]).table.bytes.data());
}

TEST_F(GgufLoading, CountsTheBytesThatATokenCosts) {
  const std::size_t layer = (256 + 128 + 128) * 128 + 128 * 256 + 3 * 256 * 128;
  const std::size_t weights = 2 * layer + std::size_t{263} * 128;
  EXPECT_EQ(weight_bytes(load(file)).per_token(), weights / 128 * 18);
  EXPECT_EQ(weight_bytes(load(without("output.weight"))).per_token(), weights / 128 * 18);
  EXPECT_EQ(kv_bytes_per_token(load(file)), 2U * 2 * 128 * 2);
}

TEST_F(GgufLoading, Summarises) {
  use_yarn();
  const ModelSummary summary = open(file).summary();
  EXPECT_EQ(summary.name, "tiny qwen3");
  EXPECT_EQ(summary.hyperparameters.architecture.name, "qwen3");
  EXPECT_EQ(summary.blocks.at(1).sizes, "4 heads of 64, 2 KV heads");
  EXPECT_EQ(summary.blocks.at(1).layers, 2U);
  EXPECT_FALSE(summary.hyperparameters.tied_head);
  EXPECT_EQ(rope_of(open(file)),
            "base 5000, 64 dimensions, YaRN x4 from 128 positions, magnitude 1.139");
  EXPECT_EQ(summary.parameters, 460'544U + 896);
  ASSERT_EQ(summary.types.size(), 2U);
  EXPECT_EQ(summary.types[0].type, "q1_0");
  EXPECT_EQ(summary.types[0].tensors, 16U);
  EXPECT_EQ(summary.types[0].bytes, 460'544U / 128 * 18);
  EXPECT_EQ(summary.types[1].bytes, 896U * 4);
  EXPECT_EQ(summary.q2_layout, "");
}

TEST_F(GgufLoading, SaysWhichQ2LayoutItChoseAndTakesAnOverride) {
  const GgufWriter ternary = TinyModel{.type = "q2_0_g128"}.gguf();
  EXPECT_TRUE(open(ternary).summary().q2_layout.starts_with("Q2_0 layout: g128"));
  EXPECT_EQ(open(ternary, {.q2_layout = "oxibonsai"}).summary().types[0].type,
            tensor_type("tq2_0_g128").name);
  EXPECT_ERROR(open(ternary, {.q2_layout = "g32"}), "g32", "g64");
}

TEST_F(GgufLoading, AnyShardGivesTheWholeModel) {
  const std::vector<GgufWriter> shards = file.split(2);
  shards[0].write(dir / "m-00001-of-00002.gguf");
  shards[1].write(dir / "m-00002-of-00002.gguf");
  const ModelFile second(dir / "m-00002-of-00002.gguf");
  EXPECT_EQ(facts_of(second.model()), facts(file));
  EXPECT_EQ(second.tokenizer().size(), 263U);
}

TEST_F(GgufLoading, GivesTheTokenizerWhereThereIsNoModelToRun) {
  GgufWriter vocabulary = file;
  vocabulary.tensors.clear();
  const GgufWriter foreign = with("general.architecture", "gemma2");
  for (const GgufWriter& writer : {vocabulary, foreign}) {
    EXPECT_EQ(open(writer).tokenizer().encode("a t"), (std::vector<TokenId>{'a', 259}));
    EXPECT_TRUE(open(writer).chat_templates().has_value());
  }
  EXPECT_ERROR(load(vocabulary), "model.gguf", "no weights");
  EXPECT_ERROR(load(foreign), "model.gguf", "'gemma2'", "qwen2, llama");
}

TEST_F(GgufLoading, ReadsOxibonsaisDialectWhichHasNoHeadSizeOrTokenizer) {
  const GgufWriter usual = TinyModel{.type = "tq2_0_g128", .hidden_size = 128}.gguf();
  GgufWriter old = usual;
  std::erase_if(old.entries, [](const GgufWriter::Entry& entry) {
    return entry.key.starts_with("tokenizer.") || entry.key.ends_with(".key_length") ||
           entry.key.ends_with(".value_length");
  });
  old.set("general.quantization_version", "TQ2_0_G128");
  old.pad_tensors = false;
  EXPECT_EQ(facts(old), facts(usual));
  EXPECT_ERROR(open(old).tokenizer(), "model.gguf", "tokenizer");
  EXPECT_FALSE(open(old).chat_templates().has_value());
}

TEST_F(GgufLoading, AcceptsPerLayerArraysCompanionTensorsAndNeutralKeys) {
  const std::string usual = facts(file);
  EXPECT_EQ(facts(with("qwen3.attention.head_count_kv", std::vector{2, 2})), usual);
  EXPECT_EQ(facts(with("qwen3.feed_forward_length", std::vector{256U, 256U})), usual);
  EXPECT_EQ(facts(with("qwen3.block_count", std::uint64_t{2})), usual);
  EXPECT_EQ(facts(with("qwen3.rope.freq_base", 5000U)), usual);
  EXPECT_EQ(facts(with("qwen3.rope.dimension_sections", std::vector{11, 11, 10})), usual);
  EXPECT_EQ(facts(with("qwen3.expert_count", 0U)), usual);
  EXPECT_EQ(facts(with("qwen3.attention.sliding_window", 512U)), usual);
  EXPECT_EQ(facts(with_tensor("v.blk.0.attn_q.weight", 8)), usual);
  EXPECT_EQ(facts(with_tensor("mtp.norm.weight", 8)), usual);
  use_yarn();
  EXPECT_EQ(facts(with("qwen3.rope.scaling.type", "none")), usual);
}

TEST_F(GgufLoading, AnArrayGivesEachLayerItsOwnValue) {
  TinyModel other = tiny;
  other.kv_heads = 1;
  other.intermediate_size = 128;
  for (const GgufWriter::Tensor& tensor : other.gguf().tensors) {
    if (tensor.name.starts_with("blk.1.")) file.tensor(tensor.name) = tensor;
  }
  file.set("qwen3.attention.head_count_kv", std::vector{2, 1});
  EXPECT_ERROR(load(file), "blk.1.ffn_gate.weight", "intermediate size 256");
  file.set("qwen3.feed_forward_length", std::vector{256, 128});
  EXPECT_EQ(load(file).caches, (std::vector<Cache>{KvCache{2, 64}, KvCache{1, 64}}));
}

TEST_F(GgufLoading, DeletingAnyKeyChangesNothingOrNamesIt) {
  use_yarn();
  const std::string usual = facts(file);
  const std::set<std::string> optional = {"general.name", "qwen3.attention.head_count_kv",
                                          "qwen3.attention.key_length",
                                          "qwen3.attention.value_length"};
  for (const GgufWriter::Entry& entry : file.entries) {
    if (entry.key.starts_with("qwen3.rope.")) continue;
    if (optional.contains(entry.key) || entry.key.starts_with("tokenizer.")) {
      EXPECT_EQ(facts(without(entry.key)), usual) << entry.key;
    } else {
      EXPECT_ERROR(load(without(entry.key)), "'" + entry.key + "'", "missing");
    }
  }
}

TEST_F(GgufLoading, AnAbsentRopeKeyHasTheDefaultOfLlamaCpp) {
  use_yarn();
  const std::string original = "qwen3.rope.scaling.original_context_length";
  EXPECT_EQ(facts(without(original)), facts(with(original, 512U)));
  EXPECT_EQ(facts(with(original, 0U)), facts(with(original, 512U)));
  EXPECT_NE(facts(without(original)), facts(file));

  const auto rope = [&](const GgufWriter& changed) { return rope_of(open(changed)); };
  EXPECT_EQ(rope(without("qwen3.rope.scaling.type")), "base 5000, 64 dimensions, linear x4");
  const std::string unscaled = "base 5000, 64 dimensions, YaRN x1 from 128 positions";
  EXPECT_EQ(rope(without("qwen3.rope.scaling.factor")), unscaled);
  EXPECT_EQ(rope(with("qwen3.rope.scaling.factor", 0.0F)), unscaled);
  EXPECT_TRUE(rope(without("qwen3.rope.freq_base")).starts_with("base 10000, "));

  const std::string usual = facts(file);
  file.erase("qwen3.rope.scaling.factor");
  EXPECT_EQ(facts(with("qwen3.rope.scale_linear", 4.0F)), usual);
}

TEST_F(GgufLoading, DeletingAnyTensorNamesIt) {
  for (const char* architecture : {"qwen3", "qwen2"}) {
    file = TinyModel{.architecture = architecture, .type = "q1_0", .tied_head = true}.gguf();
    for (const GgufWriter::Tensor& tensor : file.tensors) {
      EXPECT_ERROR(load(without(tensor.name)), tensor.name);
    }
  }
}

TEST_F(GgufLoading, ReadsTheRopeKeysOfEarlyLlamaFiles) {
  file = TinyModel{.architecture = "llama", .type = "q1_0"}.gguf();
  file.erase("llama.rope.freq_base");
  EXPECT_EQ(rope_of(open(with("llama.rope.scale_linear", 2.0F))),
            "base 10000, 64 dimensions, linear x2");
}

TEST_F(GgufLoading, YarnWithoutExtrapolationIsLinearAsInLlamaCpp) {
  use_yarn();
  EXPECT_EQ(facts(with("qwen3.rope.scaling.yarn_ext_factor", 0.0F)),
            facts(with("qwen3.rope.scaling.type", "linear")));
  EXPECT_EQ(facts(with("qwen3.rope.scaling.yarn_ext_factor", -1.0F)), facts(file));
}

TEST_F(GgufLoading, RefusesOtherMathsByName) {
  EXPECT_ERROR(load(with("qwen3.expert_count", 8U)), "experts", "qwen3.expert_count = 8");
  EXPECT_ERROR(load(with("qwen3.attention.sliding_window", 64U)), "sliding");
  EXPECT_ERROR(load(with("qwen3.attention.causal", false)), "qwen3.attention.causal");
  EXPECT_ERROR(load(with("qwen3.final_logit_softcapping", 30.0F)), "final_logit_softcapping");
  EXPECT_ERROR(load(with("qwen3.hidden_activation", "gelu")), "gelu");
  EXPECT_ERROR(load(with("qwen3.rope.scaling.type", "longrope")), "longrope");
  EXPECT_ERROR(load(with("qwen3.attention.value_length", 32U)), "value_length");
  EXPECT_ERROR(load(with("qwen3.embedding_length", std::vector{128, 64})), "layer to layer");
  EXPECT_ERROR(load(with("qwen3.residual_scale", 0.5F)), "qwen3.residual_scale = 0.5");
  EXPECT_ERROR(load(with_tensor("blk.1.attn_sinks.weight", 4)), "blk.1.attn_sinks.weight");
  EXPECT_ERROR(load(with_tensor("blk.0.attn_norm.bias", 128)), "blk.0.attn_norm.bias");
  EXPECT_ERROR(load(with_tensor("blk.0.attn_q.bias", 256)), "blk.0.attn_k.bias");
  EXPECT_ERROR(load(with("qwen3.block_count", 1U)), "blk.1.");
  EXPECT_ERROR(open(file, {.quant = "q8_0"}), "GGUF", "--quant");
  file.erase("blk.0.ffn_gate.weight");
  EXPECT_ERROR(load(with("qwen3.expert_count", 8U)), "experts");
}

TEST_F(GgufLoading, ChecksKeysAgainstShapes) {
  file.erase("qwen3.attention.value_length");
  EXPECT_ERROR(load(with("qwen3.attention.key_length", 32U)), "blk.0.attn_q.weight", "[256 x 128]",
               "[128 x 128]", "heads of 32");
  EXPECT_ERROR(load(with("qwen3.attention.head_count_kv", 3U)), "4 attention heads", "3 KV heads");
  EXPECT_ERROR(load(with("qwen3.rope.dimension_count", 31U)), "31");
  EXPECT_ERROR(load(with("qwen3.rope.dimension_count", 128U)), "rope.dimension_count", "64");
  EXPECT_ERROR(load(with_tensor("rope_freqs.weight", 31)), "rope_freqs.weight", "32 pairs");
  EXPECT_ERROR(load(with_tensor("rope_freqs.weight", 32, 0)), "rope_freqs.weight", "positive");
  EXPECT_ERROR(load(with_tensor("token_embd.weight", 128)), "token_embd.weight");
}

TEST_F(GgufLoading, HostileSizesAndTypesNameTheirKey) {
  use_yarn();
  for (const GgufWriter::Entry& entry : file.entries) {
    const std::string& key = entry.key;
    if (!key.starts_with("qwen3.") || key.ends_with(".type")) continue;
    if (!key.starts_with("qwen3.rope.scaling.")) {
      EXPECT_ERROR(load(with(key, 0U)), key);
    }
    EXPECT_ERROR(load(with(key, -1)), key);
    EXPECT_ERROR(load(with(key, "many")), key);
    EXPECT_ERROR(load(with(key, std::vector<std::int32_t>{})), key);
    EXPECT_ERROR(load(with(key, std::numeric_limits<float>::quiet_NaN())), key);
    EXPECT_ERROR(load(with(key, std::numeric_limits<float>::infinity())), key);
    if (entry.type_id != value_type_id<std::uint32_t>()) continue;
    EXPECT_ERROR(load(with(key, std::numeric_limits<std::uint32_t>::max())), key);
    EXPECT_ERROR(load(with(key, std::numeric_limits<std::uint64_t>::max())), key);
  }
  EXPECT_ERROR(load(with("qwen3.rope.freq_base", 1.0F)), "base");
  EXPECT_ERROR(load(with("qwen3.rope.scaling.factor", 1e-42F)), "frequency");
}

TEST_F(GgufLoading, ADamagedHeaderIsAnErrorOrAConsistentModel) {
  std::erase_if(file.entries,
                [](const auto& entry) { return entry.key.starts_with("tokenizer."); });
  const Bytes intact = file.bytes();
  const std::size_t header = file.header().size();
  std::seed_seq seed{34};
  std::mt19937 random(seed);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Bytes bytes = intact;
    bytes[random() % header] = static_cast<std::byte>(random());
    try {
      const Model model = ModelFile(dir.write("damaged.gguf", bytes)).model();
      EXPECT_LT(weight_bytes(model).per_token(), intact.size());
      EXPECT_EQ(kv_bytes_per_token(model), 1024U);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

/// Layers 0 and 1 have a delta net, and layer 2 has attention.
class HybridLoading : public GgufLoading {
 protected:
  HybridLoading() { file = hybrid.gguf(); }

  /// Stacks the matrices of one layer in one tensor.
  void fuse(const std::string& layer, const std::string& whole,
            const std::vector<std::string>& parts) {
    GgufWriter::Tensor fused{.name = layer + whole + ".weight", .shape = {0, hybrid.hidden_size}};
    for (const std::string& part : parts) {
      const std::string name = layer + part + ".weight";
      const GgufWriter::Tensor& tensor = file.tensor(name);
      fused.type_id = tensor.type_id;
      fused.shape[0] += tensor.shape[0];
      fused.data.insert(fused.data.end(), tensor.data.begin(), tensor.data.end());
      file.erase(name);
    }
    file.tensors.push_back(fused);
  }

  TinyModel hybrid{.architecture = "qwen35",
                   .type = "q1_0",
                   .layers = 3,
                   .hidden_size = 128,
                   .intermediate_size = 256,
                   .attention_interval = 3};
};

TEST_F(HybridLoading, OnlyAttentionHasACacheAndOnlyDeltaNetsHaveAState) {
  const Model model = load(file);
  EXPECT_EQ(std::get<GatedDeltaNet>(model.body[7]).input_width(), (2 + 2 + 6 + 6) * 64U + 12);
  EXPECT_EQ(std::get<Attention>(model.body[12]).gates, Attention::Gates::kInterleaved);
  EXPECT_EQ(kv_bytes_per_token(model), 2U * 2 * 64 * 2);
  EXPECT_EQ(model.state_bytes(), 2U * (6 * 64 * 64 + 3 * 10 * 64) * 4);
}

TEST_F(HybridLoading, AcceptsOllamasDialect) {
  const std::string usual = facts(file);
  file.set("qwen35.rope.dimension_sections", std::vector{3, 3, 2});
  file.set("qwen35.attention.head_count_kv", std::vector{0, 0, 2});
  file.set("qwen35.ssm.v_head_reordered", true);
  file.erase("qwen35.full_attention_interval");
  for (const std::string layer : {"blk.0.", "blk.1."})
    file.tensor(layer + "ssm_dt.bias").name = layer + "ssm_dt";
  file = with_tensor("v.blk.0.attn_q.weight", 8);
  file = with_tensor("mtp.layers.0.attn_q.weight", 8);
  EXPECT_EQ(facts(file), usual);
  const Model unordered = load(with("qwen35.ssm.v_head_reordered", false));
  EXPECT_EQ(std::get<GatedDeltaNet>(unordered.body[2]).head_order,
            GatedDeltaNet::HeadOrder::kGrouped);
}

TEST_F(HybridLoading, SkipsDraftLayersAndObeysAListOfRecurrentLayers) {
  const std::string usual = facts(file);
  file = with_tensor("blk.3.nextn.enorm.weight", 128);
  EXPECT_ERROR(load(file), "blk.3.nextn.enorm.weight");
  file.set("qwen35.block_count", 4U);
  file.set("qwen35.nextn_predict_layers", 1U);
  EXPECT_EQ(facts(file), usual);
  file.set("qwen35.full_attention_interval", 2U);
  EXPECT_EQ(facts(with("qwen35.attention.recurrent_layers", std::vector{true, true, false, false})),
            usual);
  EXPECT_ERROR(load(with("qwen35.attention.recurrent_layers", std::vector{true})),
               "recurrent_layers", "one for each layer");
  EXPECT_ERROR(load(with("qwen35.nextn_predict_layers", 4U)), "nextn_predict_layers = 4");
}

TEST_F(HybridLoading, AcceptsFusedMatrices) {
  const auto stacked = [&] {
    std::vector<Bytes> stacks;
    const Model model = load(file);
    for (const Step& step : model.body) {
      const auto* projection = std::get_if<Projection>(&step);
      if (projection == nullptr) continue;
      Bytes& bytes = stacks.emplace_back();
      for (const Matrix& matrix : projection->matrices) {
        bytes.insert(bytes.end(), matrix.bytes.begin(), matrix.bytes.end());
      }
    }
    return stacks;
  };
  const std::vector<Bytes> usual = stacked();
  fuse("blk.0.", "attn_qkv_gate", {"attn_qkv", "attn_gate"});
  fuse("blk.0.", "ssm_beta_alpha", {"ssm_beta", "ssm_alpha"});
  fuse("blk.2.", "attn_qkv", {"attn_q", "attn_k", "attn_v"});
  EXPECT_TRUE(stacked() == usual);
}

TEST_F(HybridLoading, DeletingAnyKeyOrTensorChangesNothingOrNamesIt) {
  hybrid.layers = hybrid.attention_interval = 4;
  hybrid.rotation_block = 128;
  hybrid.tied_head = true;
  hybrid.gdn_v_grouped = false;
  file = hybrid.gguf();
  const std::string usual = facts(file);
  const std::set<std::string> optional = {"general.name",
                                          "qwen35.attention.head_count_kv",
                                          "qwen35.attention.key_length",
                                          "qwen35.attention.value_length",
                                          "qwen35.rope.dimension_sections",
                                          "qwen35.full_attention_interval",
                                          "qwen35.ssm.inner_size",
                                          "prism.hadamard.gdn_v_grouped"};
  for (const GgufWriter::Entry& entry : file.entries) {
    if (entry.key.starts_with("qwen35.rope.") && !optional.contains(entry.key)) continue;
    if (optional.contains(entry.key) || entry.key.starts_with("tokenizer.")) {
      EXPECT_EQ(facts(without(entry.key)), usual) << entry.key;
    } else {
      EXPECT_ERROR(load(without(entry.key)), entry.key);
    }
  }
  for (const GgufWriter::Tensor& tensor : file.tensors) {
    EXPECT_ERROR(load(without(tensor.name)), tensor.name);
  }
}

TEST_F(HybridLoading, RefusesOtherMathsAndImpossibleSizesByName) {
  EXPECT_ERROR(load(with("qwen35.ssm.inner_size", 768U)), "ssm.inner_size = 768", "key size 64");
  EXPECT_ERROR(load(with("qwen35.ssm.group_count", 4U)), "6 value heads", "4 key heads");
  EXPECT_ERROR(load(with("qwen35.ssm.group_count", 3U)), "blk.0.attn_qkv.weight", "3 key");
  EXPECT_ERROR(load(with("qwen35.ssm.conv_kernel", 3U)), "ssm_conv1d.weight", "kernel size 3");
  EXPECT_ERROR(load(with("qwen35.rope.dimension_sections", std::vector{2, 2, 2, 2})), "fourth");
  EXPECT_ERROR(load(with("general.architecture", "qwen3next")), "'qwen3next'");
  EXPECT_ERROR(load(with("general.architecture", "qwen3\xb5")), R"('qwen3\xb5')");
  EXPECT_ERROR(load(with_tensor("blk.1.ssm_a", 6, 0.5F)), "blk.1.ssm_a", "not positive");
  EXPECT_ERROR(load(with_tensor("blk.1.ssm_conv1d.bias", 640)), "blk.1.ssm_conv1d.bias");
  for (const GgufWriter::Entry& entry : file.entries) {
    if (!entry.key.starts_with("qwen35.ssm.") && !entry.key.ends_with("interval")) continue;
    EXPECT_ERROR(load(with(entry.key, 0U)), entry.key);
    EXPECT_ERROR(load(with(entry.key, std::vector{0, 0, 0})), entry.key);
    EXPECT_ERROR(load(with(entry.key, std::numeric_limits<std::uint32_t>::max())), entry.key);
  }
}

class RotationLoading : public HybridLoading {
 protected:
  using Names = std::vector<std::string>;

  RotationLoading() {
    hybrid.rotation_block = 128;
    file = hybrid.gguf();
  }

  template <class T>
  Model load_with(const std::string& key, const T& value) {
    return load(with("prism.hadamard." + key, value));
  }
};

TEST_F(RotationLoading, RotatesWhatIsListedAndNothingElse) {
  const auto rotated = [](const Model& model) {
    std::string counts;
    for (const Step& step : model.body) {
      if (const auto* projection = std::get_if<Projection>(&step)) {
        counts += std::to_string(projection->rotated_matrices);
      } else if (const auto* net = std::get_if<GatedDeltaNet>(&step)) {
        counts += net->groups_output ? "g" : "t";
      }
    }
    return counts;
  };
  EXPECT_EQ(rotated(load(file)), "2g1212g1213121");
  EXPECT_EQ(
      rotated(load_with("weight_names", Names{"blk.1.ssm_out.weight", "blk.2.attn_q.weight"})),
      "0t0000g1001000");
  EXPECT_EQ(describe(*open(file).summary().hyperparameters.rotation),
            "Hadamard in blocks of 128, on 20 matrices and the embedding");
  EXPECT_FALSE(
      std::get<Embedding>(load_with("inverse_weight_names", Names{}).body[0]).inverse_rotation);
  EXPECT_EQ(
      *std::get<Embedding>(load_with("sign_mode", "identity").body[0]).inverse_rotation->signs,
      std::vector<float>(128, 1));
}

TEST_F(RotationLoading, ADraftLayerMayBeRotated) {
  file.set("qwen35.block_count", 4U);
  file.set("qwen35.nextn_predict_layers", 1U);
  file = with_tensor("blk.3.ffn_up.weight", 128);
  const Model model = load_with("weight_names", Names{"output.weight", "blk.3.ffn_up.weight"});
  EXPECT_EQ(std::get<Projection>(model.head[0]).rotated_matrices, 1U);
}

TEST_F(RotationLoading, RefusesUnknownVariantsByName) {
  EXPECT_ERROR(load_with("version", 3U), "prism.hadamard.version = 3");
  EXPECT_ERROR(load_with("variant", "new"), "prism.hadamard.variant", "new");
  EXPECT_ERROR(load_with("transform", "paley"), "prism.hadamard.transform", "paley");
  EXPECT_ERROR(load_with("axis", "output"), "prism.hadamard.axis", "output");
  EXPECT_ERROR(load_with("sign_mode", "seeded"), "prism.hadamard.sign_mode", "seeded");
  EXPECT_ERROR(load_with("inverse_weight_names", Names{"output.weight"}), "inverse_weight_names");
  EXPECT_ERROR(load_with("block_size", 8192U), "block_size", "4096");
  EXPECT_ERROR(load_with("block_size", 96U), "block_size", "power of two");
  EXPECT_ERROR(load_with("block_size", 256U), "block_size", "128 inputs of 'token_embd.weight'");
  EXPECT_ERROR(load(with("qwen35.ssm.v_head_reordered", false)), "gdn_v_grouped");
  file = tiny.gguf();
  EXPECT_ERROR(load_with("block_size", 128U), "'prism.hadamard.version'", "missing");
}

TEST_F(RotationLoading, RefusesSignsThatDoNotFit) {
  EXPECT_ERROR(load_with("sign_widths", std::vector<std::int32_t>{}), "sign_widths", "empty");
  EXPECT_ERROR(load_with("sign_widths", std::vector{128, 256}), "768 entries", "384");
  EXPECT_ERROR(load_with("sign_widths", std::vector{896, -128}), "sign_widths", "-128");
  EXPECT_ERROR(load_with("sign_widths", std::vector{384, 384}), "384 twice");
  EXPECT_ERROR(load_with("sign_widths", std::vector{128, 640}), "384 inputs of 'blk.0.ssm_out");
  EXPECT_ERROR(load_with("sign_values", std::vector(768, 0)), "sign_values", "1 and -1");
}

TEST_F(RotationLoading, RefusesListsThatItCannotObey) {
  const auto listing = [&](const Names& names) { return load_with("weight_names", names); };
  EXPECT_ERROR(listing({}), "weight_names", "empty");
  EXPECT_ERROR(listing({"output.weight", "output.weight"}), "'output.weight' twice");
  for (const char* name : {"token_embd.weight", "blk.9.ffn_up.weight", "blk.0.ssm_conv1d.weight"}) {
    EXPECT_ERROR(listing({name}), "weight_names", name);
  }
  EXPECT_ERROR(listing({"blk.2.attn_k.weight"}), "attn_k.weight' but not for 'blk.2.attn_q");
  EXPECT_ERROR(listing({"blk.0.ffn_gate.weight"}), "but not for 'blk.0.ffn_up");
  EXPECT_ERROR(
      listing({"blk.0.attn_qkv.weight", "blk.0.attn_gate.weight", "blk.0.ssm_alpha.weight"}),
      "rotated input for 'blk.0.ssm_alpha.weight'");
}

TEST_F(RotationLoading, OnlyVersionTwoTiesTheHead) {
  EXPECT_ERROR(load_with("tied_output", true), "version is 1", "must be false");
  EXPECT_ERROR(load_with("version", 2U), "version is 2", "must be true");
  EXPECT_ERROR(load(without("output.weight")), "'output.weight' is missing", "tied_output");
  file.set("prism.hadamard.version", 2U);
  EXPECT_ERROR(load_with("tied_output", true), "no 'output.weight'");
}

}  // namespace
}  // namespace thinbit::test
