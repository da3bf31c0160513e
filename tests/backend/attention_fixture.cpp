#include "backend/attention_fixture.h"

#include <algorithm>
#include <numeric>

namespace thinbit::test {
namespace {

constexpr std::size_t kFullyCheckedRows = 16;

std::size_t position(const Row& row) { return static_cast<std::size_t>(row.position); }

}  // namespace

void AttentionFixture::start(std::span<const Shape> shapes, const Capacity& capacity) {
  ModelBuilder builder;
  layers_.clear();
  layers_.reserve(shapes.size());  // a reference may point to the one before it
  for (const Shape& shape : shapes) {
    Attention step{.heads = shape.kv_heads * shape.group,
                   .kv_heads = shape.kv_heads,
                   .head_size = shape.head_size,
                   .rope = make_rope(shape.rotated, shape.pairing),
                   .scale = shape.scale,
                   .temperature = shape.temperature,
                   .window = shape.window,
                   .kv_source = shape.kv_source,
                   .sees_whole_images = shape.sees_whole_images};
    for (std::size_t pair = 0; shape.mrope && pair < shape.rotated / 2; ++pair)
      step.rope.axes.push_back(static_cast<std::uint8_t>(pair % 3));
    if (shape.gated) step.gates = Attention::Gates::kInterleaved;
    if (shape.gates_last) step.gates = Attention::Gates::kLast;
    if (shape.sinks) step.sinks = random_.normal(step.heads, 2, 2);
    if (shape.value_norm) step.value_norm = builder.norm(shape.head_size);
    step.rope.mscale = shape.mscale;
    if (shape.query_norm) step.query_norm = builder.norm(shape.head_size);
    if (shape.key_norm) step.key_norm = builder.norm(shape.head_size);
    step.input = builder.buffer(step.input_width());
    step.output = builder.buffer(step.heads * step.head_size);
    step.cache = step.owns_cache() ? builder.model.add_cache(step.needed_cache())
                                   : layers_.back().step.cache;
    builder.model.body.emplace_back(step);
    layers_.push_back({step, ReferenceAttention(step, capacity.kv_types)});
    if (!step.owns_cache()) layers_.back().reference.share(layers_.rbegin()[1].reference);
  }

  capacity_ = capacity;
  backend_ = make_backend(builder.model, capacity);
  tables_.assign(capacity.sequences, {});
  images_.assign(capacity.sequences, {});
}

void AttentionFixture::set_images(std::size_t sequence, std::vector<ImageSpan> images) {
  for (ImageSpan& image : images) image.embeddings = std::make_shared<const float>();
  backend_->set_images(sequence, images);
  images_[sequence] = std::move(images);
}

void AttentionFixture::set_pages(std::size_t sequence, Pages pages) {
  backend_->set_pages(sequence, 0, pages);
  tables_[sequence] = std::move(pages);
}

void AttentionFixture::scatter_pages() {
  Pages pages(capacity_.pages);
  std::iota(pages.begin(), pages.end(), 0);
  random_.shuffle(pages);
  const std::size_t each = pages.size() / capacity_.sequences;
  for (std::size_t sequence = 0; sequence < capacity_.sequences; ++sequence) {
    const std::span share = std::span(pages).subspan(sequence * each, each);
    set_pages(sequence, {share.begin(), share.end()});
  }
}

void AttentionFixture::copy_page(std::int32_t from, std::int32_t to) {
  backend_->copy_page(static_cast<std::size_t>(from), static_cast<std::size_t>(to));
  for (Layer& layer : layers_) layer.reference.copy_page(from, to);
}

void AttentionFixture::check(const std::vector<Row>& rows) {
  if (HasFailure()) return;  // one wrong cache entry spoils all that follows
  for (const Layer& layer : layers_) {
    poison(*backend_, whole(layer.step.output), rows.size(),
           layer.step.heads * layer.step.head_size);
  }
  feed(rows);
  for (const Layer& layer : layers_) {
    std::vector<Estimates> want(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::optional<std::size_t> only_head;
      if (rows.size() > kFullyCheckedRows) only_head = random_.below(layer.step.heads);
      want[i] = layer.reference.attend(table(rows[i]), position(rows[i]), layer.inputs[i],
                                       only_head, images(rows[i]));
    }
    EXPECT_TRUE(holds_guarded(*backend_, whole(layer.step.output), want))
        << describe(layer.step) << "; batch of sequence:position" << describe(rows);
  }
}

void AttentionFixture::fill(std::size_t sequence, std::size_t count) {
  for (std::size_t first = 0; first < count; first += capacity_.rows) {
    feed(consecutive_rows(std::min(capacity_.rows, count - first), sequence, first));
  }
}

void AttentionFixture::check_positions_count_once(std::size_t length) {
  make_input_ = [](const Attention& step, const Row& row) {
    Floats input(step.input_width());
    input[input.size() - 1 - (position(row) % 61)] = 1;
    return input;
  };
  scatter_pages();
  fill(0, length);
  check(consecutive_rows(1, 0, length));
  check(consecutive_rows(8, 0, length + 1));
  check(consecutive_rows(33, 0, length + 9));
}

void AttentionFixture::feed(const std::vector<Row>& rows) {
  for (Layer& layer : layers_) {
    layer.inputs.clear();
    for (const Row& row : rows) {
      layer.inputs.push_back(make_input_(layer.step, row));
      if (layer.step.owns_cache())
        layer.reference.store(table(row), position(row), layer.inputs.back(), images(row));
    }
    write_guarded(*backend_, whole(layer.step.input), layer.inputs);
  }
  run(*backend_, {.rows = rows});
}

}  // namespace thinbit::test
