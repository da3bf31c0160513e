#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <set>

#include "base/error.h"
#include "model/memory_plan.h"
#include "model/model_file.h"
#include "model_facts.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"
#include "text/tokenizer.h"

namespace thinbit::test {
namespace {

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
  const TinyModel tiny{.type = "q1_0", .width = 128, .feed_forward = 256};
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
  EXPECT_EQ(model.buffer_widths.at(model.logits), 263U);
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
  EXPECT_EQ(weight_bytes_per_token(load(file)), weights / 128 * 18);
  EXPECT_EQ(weight_bytes_per_token(load(without("output.weight"))), weights / 128 * 18);
  EXPECT_EQ(kv_bytes_per_token(load(file)), 2U * 2 * 128 * 2);
}

TEST_F(GgufLoading, Summarises) {
  use_yarn();
  const ModelSummary summary = open(file).summary();
  EXPECT_EQ(summary.name, "tiny qwen3");
  EXPECT_EQ(summary.hyperparameters.architecture.name, "qwen3");
  EXPECT_EQ(summary.hyperparameters.head_size, 64U);
  EXPECT_FALSE(summary.hyperparameters.tied_head);
  EXPECT_EQ(describe(summary.hyperparameters.rope),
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
  const GgufWriter foreign = with("general.architecture", "gemma3");
  for (const GgufWriter& writer : {vocabulary, foreign}) {
    EXPECT_EQ(open(writer).tokenizer().encode("a t"), (std::vector<TokenId>{'a', 259}));
    EXPECT_TRUE(open(writer).chat_template().has_value());
  }
  EXPECT_ERROR(load(vocabulary), "model.gguf", "no weights");
  EXPECT_ERROR(load(foreign), "model.gguf", "'gemma3'", "qwen3, qwen2, llama");
}

TEST_F(GgufLoading, ReadsOxibonsaisDialectWhichHasNoHeadSizeOrTokenizer) {
  const GgufWriter usual = TinyModel{.type = "tq2_0_g128", .width = 128}.gguf();
  GgufWriter old = usual;
  std::erase_if(old.entries, [](const GgufWriter::Entry& entry) {
    return entry.key.starts_with("tokenizer.") || entry.key.ends_with(".key_length") ||
           entry.key.ends_with(".value_length");
  });
  for (GgufWriter::Entry& entry : old.entries) {
    if (entry.key.starts_with("qwen3.")) entry.key.replace(0, 5, "llm");
  }
  old.set("general.quantization_version", "TQ2_0_G128");
  old.pad_tensors = false;
  EXPECT_EQ(facts(old), facts(usual));
  EXPECT_ERROR(open(old).tokenizer(), "model.gguf", "tokenizer");
  EXPECT_FALSE(open(old).chat_template().has_value());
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

TEST_F(GgufLoading, DeletingAnyKeyChangesNothingOrNamesIt) {
  use_yarn();
  const std::string usual = facts(file);
  const std::set<std::string> optional = {"general.name", "qwen3.attention.head_count_kv",
                                          "qwen3.attention.key_length",
                                          "qwen3.attention.value_length"};
  for (const GgufWriter::Entry& entry : file.entries) {
    if (optional.contains(entry.key) || entry.key.starts_with("tokenizer.")) {
      EXPECT_EQ(facts(without(entry.key)), usual) << entry.key;
    } else {
      EXPECT_ERROR(load(without(entry.key)), "'" + entry.key + "'", "missing");
    }
  }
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
  EXPECT_EQ(describe(open(with("llama.rope.scale_linear", 2.0F)).summary().hyperparameters.rope),
            "base 10000, 64 dimensions, linear x2");
}

TEST_F(GgufLoading, YarnWithoutExtrapolationIsLinearAsInLlamaCpp) {
  use_yarn();
  EXPECT_EQ(facts(with("qwen3.rope.scaling.yarn_ext_factor", 0.0F)),
            facts(with("qwen3.rope.scaling.type", "linear")));
  EXPECT_EQ(facts(with("qwen3.rope.scaling.yarn_ext_factor", -1.0F)), facts(file));
}

TEST_F(GgufLoading, RefusesADeclaredRotationByName) {
  for (const char* type : {"q2_0", "pq2_0"}) {
    file = TinyModel{.type = type}.gguf();
    EXPECT_ERROR(load(with("prism.hadamard.version", 1U)), "prism.hadamard.version");
    EXPECT_ERROR(load(with("prism.hadamard.variant", "new")), "prism.hadamard.variant");
  }
  GgufWriter::Tensor& base3 = file.tensor("blk.0.ffn_up.weight");
  base3.type_id = 143;
  base3.data.resize(base3.data.size() / 34 * 28);
  EXPECT_ERROR(load(file), "blk.0.ffn_up.weight", "143");
}

TEST_F(GgufLoading, RefusesOtherMathsByName) {
  EXPECT_ERROR(load(with("qwen3.expert_count", 8U)), "experts", "qwen3.expert_count = 8");
  EXPECT_ERROR(load(with("qwen3.attention.sliding_window", 64U)), "sliding");
  EXPECT_ERROR(load(with("qwen3.attention.causal", false)), "qwen3.attention.causal");
  EXPECT_ERROR(load(with("qwen3.final_logit_softcapping", 30.0F)), "final_logit_softcapping");
  EXPECT_ERROR(load(with("qwen3.hidden_activation", "gelu")), "gelu");
  EXPECT_ERROR(load(with("qwen3.rope.scaling.type", "longrope")), "longrope");
  EXPECT_ERROR(load(with("qwen3.attention.value_length", 32U)), "value_length");
  EXPECT_ERROR(load(with("qwen3.attention.head_count_kv", std::vector{2, 1})), "layer to layer");
  EXPECT_ERROR(load(with_tensor("blk.1.attn_sinks.weight", 4)), "blk.1.attn_sinks.weight");
  EXPECT_ERROR(load(with_tensor("blk.0.attn_norm.bias", 128)), "blk.0.attn_norm.bias");
  EXPECT_ERROR(load(with_tensor("blk.0.attn_q.bias", 256)), "blk.0.attn_k.bias");
  EXPECT_ERROR(load(with("qwen3.block_count", 1U)), "blk.1.");
  EXPECT_ERROR(open(file, {.quant = "q8_0"}), "GGUF", "--quant");
}

TEST_F(GgufLoading, ChecksKeysAgainstShapes) {
  file.erase("qwen3.attention.value_length");
  EXPECT_ERROR(load(with("qwen3.attention.key_length", 32U)), "blk.0.attn_q.weight", "[256 x 128]",
               "[128 x 128]", "size 32");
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
    EXPECT_ERROR(load(with(key, 0U)), key);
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
      EXPECT_LT(weight_bytes_per_token(model), intact.size());
      EXPECT_EQ(kv_bytes_per_token(model), 1024U);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

}  // namespace
}  // namespace thinbit::test
