// Files whose matrices differ in type, or have a scale, against the same weights as floats.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "convert/writer.h"
#include "formats/quantize/random_weights.h"
#include "model/model_file.h"
#include "model_facts.h"
#include "support/backends.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kLongPrompt = 3 * kPageTokens;

void retype(GgufWriter& file, const std::string& stem, std::string_view type_name) {
  const TensorType& type = tensor_type(type_name);
  GgufWriter::Tensor& tensor = file.tensor(stem + ".weight");
  tensor.type_id = type.gguf_id;
  tensor.data = random_matrix_bytes(type, tensor.shape[0], tensor.shape[1], stem.size());
}

void add_scalar(GgufWriter& file, std::string name, float value) {
  file.add_tensor(std::move(name), tensor_type("f32"), {1}, std::as_bytes(std::span(&value, 1)));
}

/// Makes a matrix NVFP4, with the two scales that a converted checkpoint has.
void make_nvfp4(GgufWriter& file, const std::string& stem, float scale) {
  retype(file, stem, "nvfp4");
  add_scalar(file, stem + ".scale", scale);
  add_scalar(file, stem + ".input_scale", 123);
}

/// The file with every tensor decoded to F32, and multiplied by its scale.
GgufWriter as_floats(const GgufWriter& file) {
  std::map<std::string, std::vector<float>> values;
  for (const GgufWriter::Tensor& tensor : file.tensors) {
    const TensorType& type = gguf_tensor_type(tensor.type_id);
    values[tensor.name].resize(tensor.data.size() / type.block_bytes * type.block_weights);
    dequantize(type, tensor.data, values[tensor.name]);
  }
  GgufWriter result = file;
  result.tensors.clear();
  for (const GgufWriter::Tensor& tensor : file.tensors) {
    if (tensor.name.ends_with("scale")) continue;
    std::vector<float>& weights = values[tensor.name];
    const auto scale = values.find(tensor.name.substr(0, tensor.name.rfind('.')) + ".scale");
    if (scale != values.end()) {
      for (float& weight : weights) weight *= scale->second.front();
    }
    result.add_tensor(tensor.name, tensor_type("f32"), tensor.shape,
                      std::as_bytes(std::span(weights)));
  }
  return result;
}

Model load_mixed(const GgufWriter& file, bool with_draft_layer = false) {
  const TempDir folder;
  file.write(folder / "model.gguf");
  const ModelFile source(folder / "model.gguf");
  return with_draft_layer ? source.model_with_draft_layer() : source.model();
}

class MixedTypes : public BackendTest {
 protected:
  static void check(const GgufWriter& file) {
    const std::vector<std::vector<float>> actual = logits_of(file);
    const std::vector<std::vector<float>> expected = logits_of(as_floats(file));
    for (std::size_t batch = 0; batch < expected.size(); ++batch) {
      double error = 0;
      double size = 0;
      for (std::size_t i = 0; const float logit : expected[batch]) {
        error = std::hypot(error, actual[batch][i++] - logit);
        size = std::hypot(size, logit);
      }
      EXPECT_LE(error / size, 0.06) << "batch " << batch;
    }
  }

 private:
  /// After one row, after a long prompt, and after one more row.
  static std::vector<std::vector<float>> logits_of(const GgufWriter& file) {
    const Model model = load_mixed(file);
    const auto backend = make_backend(
        model, {.context = 4 * kPageTokens, .pages = 4, .rows = kLongPrompt, .outputs = 1});
    backend->set_pages(0, 0, std::array{0, 1, 2, 3});
    std::vector<TokenId> tokens(kLongPrompt + 2);
    std::iota(tokens.begin(), tokens.end(), 7);
    backend->set_tokens(0, 0, tokens);

    std::vector<std::vector<float>> logits;
    std::int32_t position = 0;
    for (const std::size_t count : {std::size_t{1}, kLongPrompt, std::size_t{1}}) {
      std::vector<Row> rows;
      while (rows.size() < count) rows.push_back({0, position++});
      backend->submit({.rows = rows, .outputs = 1});
      backend->collect();
      backend->read(model.logits, 0, logits.emplace_back(model.vocabulary));
    }
    return logits;
  }
};
THINBIT_TEST_ON_EVERY_BACKEND(MixedTypes);

TEST_P(MixedTypes, OneIq1mMatrixInAKQuantFile) {
  GgufWriter file = TinyModel{.type = "q4_k"}.gguf();
  retype(file, "blk.1.ffn_gate", "iq1_m");
  check(file);
}

TEST_P(MixedTypes, EveryMatrixOfALayerHasAnotherType) {
  GgufWriter file = TinyModel{.type = "q2_k", .layers = 1}.gguf();
  retype(file, "token_embd", "iq3_s");
  retype(file, "blk.0.attn_q", "iq2_xxs");
  retype(file, "blk.0.attn_k", "iq2_s");
  retype(file, "blk.0.attn_v", "mxfp4");
  retype(file, "blk.0.attn_output", "iq1_s");
  retype(file, "blk.0.ffn_gate", "iq2_xs");
  retype(file, "blk.0.ffn_up", "iq3_xxs");
  check(file);
}

TEST_P(MixedTypes, Nvfp4MatricesAreMultipliedByTheirScales) {
  GgufWriter file = TinyModel{.layers = 1, .tied_head = true}.gguf();
  make_nvfp4(file, "token_embd", 7);
  make_nvfp4(file, "blk.0.attn_v", 0.4F);
  make_nvfp4(file, "blk.0.ffn_gate", 2);
  make_nvfp4(file, "blk.0.ffn_up", 0.6F);
  retype(file, "blk.0.ffn_down", "nvfp4");
  check(file);
}

TEST(MatrixScale, ReachesBothHalvesOfADraftLayersJoin) {
  GgufWriter file = TinyModel{.architecture = "qwen35", .draft_layer = true}.gguf();
  make_nvfp4(file, "blk.2.nextn.eh_proj", 3);
  std::vector<float> scales;
  const auto other = [](const auto&) {};
  load_mixed(file, /*with_draft_layer=*/true)
      .for_each_step(
          [&](const Projection& step) {
            if (step.label == "join") scales.push_back(step.matrices.front().scale);
          },
          other);
  EXPECT_EQ(scales, std::vector<float>(2, 3));
}

TEST(MatrixScale, SurvivesConvertingTheOtherMatrices) {
  GgufWriter file = TinyModel{.type = "q2_0"}.gguf();
  make_nvfp4(file, "output", 3);
  const TempDir folder;
  file.write(folder / "in.gguf");
  convert::write(convert::make_plan(ModelFile(folder / "in.gguf"), tensor_type("q2_0")),
                 folder / "out.gguf");
  const std::string facts = facts_of(ModelFile(folder / "out.gguf").model());
  EXPECT_EQ(facts, facts_of(load_mixed(file)));
  EXPECT_NE(facts.find("times 3"), std::string::npos);
}

TEST(MatrixScale, IsRefusedOnAnotherTypeOrIfNotFinite) {
  GgufWriter file = TinyModel{}.gguf();
  add_scalar(file, "blk.0.ffn_up.scale", std::numeric_limits<float>::infinity());
  EXPECT_ERROR(load_mixed(file), "'blk.0.ffn_up.scale'", "q8_0");
  retype(file, "blk.0.ffn_up", "nvfp4");
  EXPECT_ERROR(load_mixed(file), "'blk.0.ffn_up.scale' is inf");
}

}  // namespace
}  // namespace thinbit::test
