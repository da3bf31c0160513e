// gpt-oss: attention sinks, a sliding window in every other layer, and clamped experts with biases.

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "formats/diagnostics.h"
#include "formats/types/list.h"
#include "model/experts.h"
#include "model/gguf_normalizer.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

constexpr std::size_t kGptOssSlidingPeriod = 2;
constexpr std::string_view kTruncate = "rope.scaling.yarn_truncate";

void build_gpt_oss(ModelBuilder& b) {
  const AttentionOptions options{.sliding_period = kGptOssSlidingPeriod};
  const Value last = stack_layers(b, b.embed(), [&](const Layer& layer, Value x) {
    Attention step = read_attention(layer, options);
    step.sinks = b.floats(layer.name("attn_sinks.weight"), {step.heads});
    x = b.add(x, append_attention(layer, x, std::move(step), options));
    return add_experts(
        layer, x,
        {.norm = "post_attention_norm", .activation = Activation::kGptOss, .biased = true});
  });
  b.output_logits(last, b.norm("output_norm", last.size));
}

void normalize_gpt_oss(GgufNormalizer& file) {
  file.set_default("rope.scaling.type", "yarn");
  file.set_default(kTruncate, false);
  file.alias_tensor("attn_out.weight", "attn_output.weight");
  file.alias_tensor("attn_out.bias", "attn_output.bias");
  file.alias_tensor("attn_sinks", "attn_sinks.weight");
  file.alias_tensor("ffn_norm.weight", "post_attention_norm.weight");
}

/// Where one kind of matrix lies in a folder's tensor, whose outputs alternate between gate and up.
struct ExpertPart {
  const char* hf;
  const char* gguf;
  std::size_t rows;
  std::size_t columns;
  std::size_t first;  ///< its first output
  std::size_t step;   ///< from one of its outputs to the next
};

TensorInfo with_shape(const TensorInfo& tensor, const std::vector<std::size_t>& shape) {
  if (tensor.shape == shape) return tensor;
  fail("tensor '{}' is [{}], but should be [{}]", tensor.name, fmt::join(tensor.shape, " x "),
       fmt::join(shape, " x "));
}

/// Row r takes the values at first + r * row_step + i * column_step.
RowReader strided(const TensorInfo& tensor, std::size_t first, std::size_t row_step,
                  std::size_t column_step) {
  return [=, bytes = tensor.bytes, size = tensor.type->block_bytes](std::size_t row,
                                                                    std::span<std::byte> output) {
    const std::byte* from = &bytes[(first + (row * row_step)) * size];
    for (std::size_t i = 0; i < output.size(); i += size) {
      for (std::size_t k = 0; k < size; ++k) output[i + k] = from[(i * column_step) + k];
    }
  };
}

/// A folder keeps the scales apart, and neighbouring weights in one byte. GGUF's block starts with
/// its scale, and puts weights i and i + 16 in one byte.
RowReader mxfp4_rows(std::span<const std::byte> codes, std::span<const std::byte> scales,
                     std::size_t first, std::size_t row_step) {
  return [=](std::size_t row, std::span<std::byte> output) {
    constexpr std::size_t kCodeBytes = 16;
    constexpr std::byte kLow{0x0f};
    const std::size_t blocks = output.size() / (1 + kCodeBytes);
    std::byte* to = output.data();
    for (std::size_t i = 0; i < blocks; ++i) {
      const std::size_t block = ((first + (row * row_step)) * blocks) + i;
      const std::byte* from = &codes[block * kCodeBytes];
      *to++ = scales[block];
      for (std::size_t k = 0; k < kCodeBytes / 2; ++k) {
        const std::byte early = from[k];
        const std::byte late = from[k + (kCodeBytes / 2)];
        *to++ = (early & kLow) | (late << 4);
        *to++ = (early >> 4) | (late & ~kLow);
      }
    }
  };
}

/// Float matrices are stored transposed, and MXFP4 ones are not.
void import_part(TensorRenamer& renamer, const LayerPrefixes& prefixes, const ExpertPart& part,
                 std::size_t count, bool is_mxfp4) {
  const std::string source = fmt::format("{}mlp.experts.{}", prefixes.hf, part.hf);
  const std::string stack = fmt::format("{}{}.weight", prefixes.gguf, part.gguf);
  const std::size_t outputs = part.rows * part.step;
  for (std::size_t expert = 0; expert < count; ++expert) {
    TensorInfo matrix{expert_name(stack, expert), &types::mxfp4, {part.rows, part.columns}};
    Checkpoint::Origin origin{.name = source, .stack = stack};
    if (is_mxfp4) {
      within(source, [&] { tensor_bytes(*matrix.type, matrix.shape); });
      const std::size_t blocks = part.columns / matrix.type->block_weights;
      origin.name += "_blocks";
      origin.read_row = mxfp4_rows(
          with_shape(renamer.take_packed(origin.name), {count, outputs, blocks, 16}).bytes,
          with_shape(renamer.take_packed(source + "_scales"), {count, outputs, blocks}).bytes,
          (expert * outputs) + part.first, part.step);
    } else {
      const TensorInfo all = with_shape(renamer.take(source), {count, part.columns, outputs});
      matrix.type = all.type;
      origin.read_row =
          strided(all, (expert * part.columns * outputs) + part.first, part.step, outputs);
    }
    renamer.add(std::move(matrix), std::move(origin));
  }
  const TensorInfo bias = with_shape(renamer.take(source + "_bias"), {count, outputs});
  renamer.add({fmt::format("{}{}.bias", prefixes.gguf, part.gguf), bias.type, {count, part.rows}},
              {.name = bias.name, .read_row = strided(bias, part.first, outputs, part.step)});
}

void import_gpt_oss(Importer& importer) {
  const HfConfig& config = importer.config;
  importer.add_defaults(R"({
    "sliding_window": 128, "rms_norm_eps": 1e-5, "num_experts_per_tok": 4, "rope_theta": 150000,
    "max_position_embeddings": 131072, "rope_parameters": {"rope_type": "yarn", "factor": 32,
      "truncate": false, "original_max_position_embeddings": 4096}})");
  config.require("swiglu_limit", kGluLimit, "a clamp");
  config.require("swiglu_alpha", 1.702, "a slope of the gate's sigmoid");
  const char* key = "quantization_config";
  const bool is_mxfp4 = config.is_on(key) && config.object(key).text("quant_method", "") == "mxfp4";
  if (!is_mxfp4) config.read.erase(key);  // so that import_decoder() refuses it

  importer.import_sliding_layers(kGptOssSlidingPeriod);
  importer.import_experts({.size_key = "intermediate_size", .module = ""});
  const std::size_t hidden = config.count("hidden_size", kMaxVectorSize);
  const std::size_t size = config.count("intermediate_size", kMaxVectorSize);
  importer.import_layer = [&](TensorRenamer& renamer, const LayerPrefixes& prefixes) {
    for (const ExpertPart& part : {ExpertPart{"gate_up_proj", "ffn_gate_exps", size, hidden, 0, 2},
                                   {"gate_up_proj", "ffn_up_exps", size, hidden, 1, 2},
                                   {"down_proj", "ffn_down_exps", hidden, size, 0, 1}}) {
      import_part(renamer, prefixes, part, importer.expert_count, is_mxfp4);
    }
  };
  importer.import_decoder({{"self_attn.sinks", "attn_sinks.weight"},
                           {"post_attention_layernorm", "post_attention_norm"},
                           {"mlp.router", "ffn_gate_inp"}});
  // `convert` would leave out the usual default, which is not this family's.
  if (const auto* yarn = std::get_if<YarnScaling>(&importer.result.folder_rope->scaling)) {
    importer.keys.set(kTruncate, yarn->truncate);
  }
}

}  // namespace

Architecture gpt_oss() {
  return {.name = "gpt-oss",
          .hf_names = {"gpt_oss"},
          .build = build_gpt_oss,
          .import = import_gpt_oss,
          .normalize = normalize_gpt_oss,
          .ollama_name = "gptoss"};
}

}  // namespace thinbit::architectures
