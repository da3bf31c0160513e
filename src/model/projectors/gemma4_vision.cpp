// Gemma 4, for images of any shape. gemma4v has Gemma's own layers with 2D RoPE. The 12B's gemma4uv
// has no layers, and only projects large patches.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/projectors/family.h"

namespace thinbit::projectors {
namespace {

constexpr std::string_view kPad = "<pad>";  // whose per-layer inputs an image's tokens get
constexpr std::size_t kUsualTokens = 280;
constexpr std::array kClamps = {"input_min", "input_max", "output_min", "output_max"};

/// Scales an image, up or down, to as many whole tokens of `side` pixels as the budget allows.
ImageLayout within_budget(ImageSize size, std::size_t side, std::size_t tokens) {
  const double factor =
      std::sqrt(static_cast<double>(tokens * side * side) / static_cast<double>(size.pixels()));
  const auto scaled = [&](std::size_t pixels) {
    return static_cast<std::size_t>(factor * static_cast<double>(pixels) /
                                    static_cast<double>(side));
  };
  ImageSize grid{scaled(size.width), scaled(size.height)};
  if (grid.pixels() == 0) {
    grid = {std::clamp<std::size_t>(size.width / size.height, 1, tokens),
            std::clamp<std::size_t>(size.height / size.width, 1, tokens)};
  }
  const ImageSize resized{grid.width * side, grid.height * side};
  return {{resized}, resized, fmt::format("<|image>{}<image|>", repeated(kPad, grid.pixels()))};
}

/// Also adds the position embeddings, which have one table for x and one for y.
Value describe_images(ModelBuilder& b, const ImageTokens& tokens, Projector& projector) {
  const TensorInfo& tables = b.checkpoint.tensor("v.position_embd.weight");
  const std::size_t size = b.hyperparameters.hidden_size;
  const std::size_t length = tables.rows() / 2;
  // Only the 12B's folder alternates the two tables' rows.
  const bool alternates = tables.shape == std::vector<std::size_t>{length, 2, size} && length != 2;
  const Matrix table =
      b.matrix(tables.name, alternates ? tables.shape : std::vector<std::size_t>{2, length, size});

  const std::size_t budget = projector.most_tokens =
      tokens.most.value_or(b.keys.count("max_soft_tokens", kMaxImageTokens, kUsualTokens));
  if (budget * projector.merge > length) {
    fail("the projector takes images of at most {} tokens, not {}", length / projector.merge,
         budget);
  }
  projector.colors_last = b.checkpoint.is_folder();
  projector.placeholder = "<|image|>";
  projector.filler = kPad;
  projector.layout = [budget, side = projector.patch * projector.merge](ImageSize image) {
    return within_budget(image, side, budget);
  };
  return embed_positions(b, projector, table, 2, [=](const PatchPlace& place, std::size_t axis) {
    const std::size_t index = axis == 0 ? place.x : place.y;
    return WeightedRow{alternates ? (2 * index) + axis : (axis * length) + index};
  });
}

void project_tokens(ModelBuilder& b, Value x) {
  const std::size_t rows = b.checkpoint.tensor("mm.input_projection.weight").rows();
  b.program = &b.model.head;
  b.output_vectors(b.project({.label = "project", .norm = b.unweighted_norm(x.size)}, x,
                             {{"mm.input_projection", rows}}));
}

/// `side` is "input" or "output". Only some models clamp them.
Value clamped(ModelBuilder& b, Value x, const std::string& stem, std::string_view side) {
  const auto name = [&](std::string_view end) { return fmt::format("{}.{}_{}", stem, side, end); };
  if (!b.has(name("min"))) return x;
  return b.append(Elementwise{.function = Elementwise::Function::kClamp,
                              .input = x.id,
                              .size = x.size,
                              .least = b.floats(name("min"), {1})[0],
                              .most = b.floats(name("max"), {1})[0]},
                  x.size);
}

Value clamped_linear(ModelBuilder& b, Value x, const std::string& stem, std::size_t rows) {
  const Value y = b.project({.label = "linear"}, clamped(b, x, stem, "input"), {{stem, rows}});
  return clamped(b, y, stem, "output");
}

Value normed(ModelBuilder& b, Value x, const std::string& stem, std::optional<BufferId> add = {}) {
  return b.append(
      Combine{
          .label = "norm", .input = x.id, .size = x.size, .norm = b.norm(stem, x.size), .add = add},
      x.size);
}

Value vision_layer(ModelBuilder& b, Value x, const std::string& prefix, Value turns) {
  const std::size_t head_size = turns.size;
  const std::size_t heads = b.keys.count("attention.head_count", kMaxHeads);
  Value input = normed(b, x, prefix + "ln1");
  const auto heads_of = [&](const char* stem, RmsNorm norm) {
    return FullAttention::Heads{clamped_linear(b, input, prefix + stem, heads * head_size).id, 0,
                                std::move(norm)};
  };
  const Value mixed = b.append(
      FullAttention{.queries = heads_of("attn_q", b.norm(prefix + "attn_q_norm", head_size)),
                    .keys = heads_of("attn_k", b.norm(prefix + "attn_k_norm", head_size)),
                    .values = heads_of("attn_v", b.unweighted_norm(head_size)),
                    .heads = heads,
                    .head_size = head_size,
                    .turns = turns.id,
                    .rope_parts = 2},
      heads * head_size);
  x = normed(b, clamped_linear(b, mixed, prefix + "attn_out", x.size), prefix + "attn_post_norm",
             x.id);

  input = normed(b, x, prefix + "ln2");
  const std::size_t width = b.checkpoint.tensor(prefix + "ffn_up.weight").rows();
  const Value gate = clamped_linear(b, input, prefix + "ffn_gate", width);
  const Value up = clamped_linear(b, input, prefix + "ffn_up", width);
  const Value hidden =
      b.append(Combine{.label = "geglu", .input = up.id, .size = width, .gate = gate.id}, width);
  return normed(b, clamped_linear(b, hidden, prefix + "ffn_down", x.size), prefix + "ffn_post_norm",
                x.id);
}

void build_gemma4v(ModelBuilder& b, const ImageTokens& tokens, Projector& projector) {
  const std::size_t patch = projector.patch = b.keys.count("patch_size", kMaxPatch);
  const std::size_t merge = projector.merge = b.keys.count("projector.scale_factor", kMaxMerge, 3);
  // The encoder itself takes pixels on to 2x - 1.
  for (std::size_t c = 0; c < kColors; ++c) projector.mean[c] += projector.deviation[c] /= 2;

  Value x = embed_patches(b, b.new_input(kColors * patch * patch));
  x = b.add(x, describe_images(b, tokens, projector));
  const Value turns =
      axial_rope(b, projector, head_size_of(b, b.checkpoint.tensor("v.blk.0.attn_q.weight").rows()),
                 b.keys.positive("rope.freq_base", 100), /*rows_first=*/false);
  for (std::size_t layer = 0; layer < b.hyperparameters.layers; ++layer) {
    x = vision_layer(b, x, fmt::format("v.blk.{}.", layer), turns);
  }
  x = pool(b, x, Pool::Kind::kMean, merge * merge);
  const float root = std::sqrt(static_cast<float>(x.size));
  x = b.append(Combine{.label = "scale", .input = x.id, .size = x.size, .scale = root}, x.size);
  if (b.has("v.std_bias")) {
    x = b.append(Elementwise{.function = Elementwise::Function::kAffine,
                             .input = x.id,
                             .size = x.size,
                             .shift = b.floats("v.std_bias", {x.size}),
                             .scale = b.floats("v.std_scale", {x.size})},
                 x.size);
  }
  project_tokens(b, x);
}

void build_gemma4uv(ModelBuilder& b, const ImageTokens& tokens, Projector& projector) {
  const std::size_t values = b.checkpoint.tensor("v.patch_norm.1.weight").columns();
  const std::size_t patch = projector.patch = checked_dimension(
      "the side of a patch",
      static_cast<std::int64_t>(std::sqrt(static_cast<double>(values) / kColors)), kMaxPatch);
  const float rms_epsilon = std::exchange(b.norm_epsilon, 1e-5F);  // PyTorch's, for LayerNorm
  Value x = layer_norm(b, b.new_input(kColors * patch * patch), "v.patch_norm.1");
  x = layer_norm(b, embed_patches(b, x), "v.patch_norm.2");
  x = layer_norm(b, x, "v.patch_norm.3", describe_images(b, tokens, projector));
  b.norm_epsilon = rms_epsilon;
  project_tokens(b, x);
}

void import_shared(VisionImporter& importer) {
  const HfConfig text = importer.whole.object("text_config");
  if (const char* key = "use_bidirectional_attention";
      text.has(key) == text.is_on("hidden_size_per_layer_input")) {
    fail("'{}' in config.json must be set just when there are no per-layer inputs", key);
  }
  importer.keys.number("attention.layer_norm_epsilon",
                       importer.config.positive("rms_norm_eps", 1e-6));
  importer.keys.count("max_soft_tokens",
                      importer.processor.count("max_soft_tokens", kMaxImageTokens, kUsualTokens));
  for (const TensorInfo& tensor : importer.tensors) {
    if (tensor.name.ends_with("embedding_projection.weight") &&
        tensor.name.find("vision") != std::string::npos) {
      importer.renamer.apply({"", "mm.input_projection.weight"}, tensor.name);
    }
  }
}

void import_gemma4v(VisionImporter& importer) {
  const HfConfig& config = importer.config;
  const KeyWriter& keys = importer.keys;
  import_shared(importer);
  importer.require_gelu_tanh("hidden_activation");
  keys.count("embedding_length", config.count("hidden_size", kMaxVectorSize));
  keys.count("attention.head_count", config.count("num_attention_heads", kMaxHeads));
  keys.count("patch_size", config.count("patch_size", kMaxPatch, 16));
  keys.count("projector.scale_factor", config.count("pooling_kernel_size", kMaxMerge, 3));
  if (const auto rope = rope_object(config))
    keys.number("rope.freq_base", rope->positive("rope_theta", 100));

  const std::string root = importer.module_of("patch_embedder.input_proj.weight");
  importer.renamer.apply_all({{"patch_embedder.input_proj", "patch_embd"},
                              {"patch_embedder.position_embedding_table", "position_embd.weight"},
                              {"std_bias", "std_bias"},
                              {"std_scale", "std_scale"}},
                             {root, "v."});
  const std::vector<TensorRule> matrices{
      {"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"}, {"self_attn.o_proj", "attn_out"},
      {"mlp.gate_proj", "ffn_gate"},  {"mlp.up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"}};
  for (const LayerPrefixes& layer : importer.import_layers(
           root + "encoder.layers.", config.count("num_hidden_layers", kMaxLayers),
           {{"input_layernorm", "ln1"},
            {"self_attn.q_norm", "attn_q_norm"},
            {"self_attn.k_norm", "attn_k_norm"},
            {"post_attention_layernorm", "attn_post_norm"},
            {"pre_feedforward_layernorm", "ln2"},
            {"post_feedforward_layernorm", "ffn_post_norm"}})) {
    for (const TensorRule& matrix : matrices) {
      const LayerPrefixes names{fmt::format("{}{}.", layer.hf, matrix.hf),
                                fmt::format("{}{}.", layer.gguf, matrix.gguf)};
      importer.renamer.apply_all({{"linear.weight", "weight"}}, names);
      for (const char* clamp : kClamps) {
        if (importer.tensors.find(names.hf + clamp) == nullptr) continue;
        TensorInfo scalar = importer.renamer.take(names.hf + clamp);
        scalar.name = names.gguf + clamp;
        if (scalar.shape.empty()) scalar.shape = {1};
        importer.renamer.add(std::move(scalar), {.name = names.hf + clamp});
      }
    }
  }
}

void import_gemma4uv(VisionImporter& importer) {
  import_shared(importer);
  importer.keys.count("embedding_length", importer.config.count("mm_embed_dim", kMaxVectorSize));
  importer.renamer.apply_all({{"patch_ln1", "patch_norm.1"},
                              {"patch_dense", "patch_embd"},
                              {"patch_ln2", "patch_norm.2"},
                              {"pos_embedding", "position_embd.weight"},
                              {"pos_norm", "patch_norm.3"}},
                             {importer.module_of("patch_dense.weight"), "v."});
}

}  // namespace

Family gemma4v() { return {"gemma4v", {"gemma4"}, build_gemma4v, import_gemma4v}; }
Family gemma4uv() { return {"gemma4uv", {"gemma4_unified"}, build_gemma4uv, import_gemma4uv}; }

}  // namespace thinbit::projectors
