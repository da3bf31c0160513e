// A draft layer is an attention layer on join * [norm(embedding) | norm(hidden state)], where a
// hidden state is what a head reads: the residual after the head's norm.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "model/blocks.h"

namespace thinbit {
namespace {

/// Each half of the join's input has a norm of its own, so each is a projection of its own.
Value half_of_join(const Layer& layer, std::size_t half, Value input, std::string_view norm) {
  ModelBuilder& b = layer.builder;
  const std::size_t size = input.size;
  const std::string stem = layer.name("nextn.eh_proj");
  Projection join =
      b.with_weights({.label = "join", .input = input.id, .norm = layer.norm(norm, size)}, 2 * size,
                     {{stem, size}});
  Matrix& matrix = join.matrices[0];
  if (size % matrix.type->block_weights != 0 ||
      (join.rotation && size % join.rotation->block != 0)) {
    fail("a block of tensor '{}.weight' spans both halves of its input, which is not supported",
         stem);
  }
  // The model keeps these copied columns alive, along with the storage that it had.
  const auto storage =
      std::make_shared<std::pair<std::shared_ptr<const void>, std::vector<std::byte>>>();
  storage->first = std::exchange(b.model.storage, storage);
  const std::size_t row_bytes = matrix.type->row_bytes(size);
  storage->second.resize(size * row_bytes);
  for (std::size_t row = 0; row < size; ++row) {
    std::ranges::copy(matrix.row(row).subspan(half * row_bytes, row_bytes),
                      &storage->second[row * row_bytes]);
  }
  matrix = {matrix.type, size, size, storage->second, {}, matrix.scale};
  if (join.rotation) {
    const auto signs = std::span(*join.rotation->signs).subspan(half * size, size);
    join.rotation->signs = std::make_shared<const std::vector<float>>(signs.begin(), signs.end());
  }
  if (half == 1) join.bias.clear();
  return b.append(std::move(join), size);
}

}  // namespace

void draft_layer(ModelBuilder& b, Value x, const LayerBuilder& build_layer) {
  const Layer layer{b, b.hyperparameters.layers};
  const auto own_or = [&](const std::string& own, const std::string& shared) {
    return layer.has(own + ".weight") ? layer.name(own) : shared;
  };
  const Value hidden = b.new_value(x.size);
  const Value source = b.new_value(x.size);
  const auto export_hidden = [&](const RmsNorm& norm) {
    b.append(Combine{.label = "hidden", .input = x.id, .size = x.size, .norm = norm}, hidden);
  };
  DraftLayer& draft = b.model.draft_layer.emplace();
  draft.hidden = hidden.id;
  draft.input = source.id;
  b.program = &draft.hidden_export;
  export_hidden(b.norm("output_norm", x.size));

  b.program = &draft.predict;
  x = half_of_join(layer, 0, b.embed(1, own_or("nextn.embed_tokens", "token_embd")), "nextn.enorm");
  x = build_layer(layer, b.add(x, half_of_join(layer, 1, source, "nextn.hnorm")));
  const RmsNorm head_norm = b.norm(own_or("nextn.shared_head_norm", "output_norm"), x.size);
  export_hidden(head_norm);
  b.output_logits(x, head_norm, own_or("nextn.shared_head_head", ""));

  const auto attends = [](const Step& step) { return std::holds_alternative<Attention>(step); };
  const auto past_cache = std::ranges::find_if(draft.predict, attends) + 1;
  draft.feed.assign(draft.predict.begin(), past_cache);
  draft.predict.erase(draft.predict.begin(), past_cache);
}

}  // namespace thinbit
