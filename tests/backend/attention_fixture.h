#pragma once

#include <functional>

#include "backend/harness.h"
#include "support/backends.h"

namespace thinbit::test {

using Pages = std::vector<std::int32_t>;

struct Shape {
  std::size_t head_size;
  std::size_t kv_heads;
  std::size_t group;
  std::size_t rotated;
  Rope::Pairing pairing = Rope::Pairing::kHalves;
  bool query_norm = false;
  bool key_norm = false;
  float mscale = 1;
  bool gated = false;
  std::optional<float> scale;
  std::size_t window = 0;
  bool sinks = false;
  bool value_norm = false;
  bool gates_last = false;
  /// With kCache, the step reads the cache of the shape before it.
  Attention::KvSource kv_source = Attention::KvSource::kKeysAndValues;
  QueryTemperature temperature;
  bool mrope = false;  ///< whether the pairs take the three axes in turn
  bool sees_whole_images = false;
};

/// Runs attention steps of several shapes in one model, beside their references.
class AttentionFixture : public BackendTest {
 protected:
  /// Makes a new model and back end.
  void start(std::span<const Shape> shapes, const Capacity& capacity);
  void set_pages(std::size_t sequence, Pages pages);
  /// Attention reads only their places.
  void set_images(std::size_t sequence, std::vector<ImageSpan> images);
  /// Shares out all the pages at random.
  void scatter_pages();
  void copy_page(std::int32_t from, std::int32_t to);

  /// Runs one batch, and compares its results with the reference: in a large batch, one random head
  /// of each row.
  void check(const std::vector<Row>& rows);
  /// Caches the first `count` positions of a sequence without looking at the results.
  void fill(std::size_t sequence, std::size_t count);
  /// Caches `length` positions and checks three batches after them. With zero queries all positions
  /// weigh the same, and each marks one dimension of the output: one that is dropped or counted
  /// twice shows, however long the context.
  void check_positions_count_once(std::size_t length);

  Random random_;
  std::function<Floats(const Attention&, const Row&)> make_input_ = [this](const Attention& step,
                                                                           const Row&) {
    return random_.normal(step.input_width(), 1.5F);
  };

 private:
  struct Layer {
    Attention step;
    ReferenceAttention reference;
    std::vector<Floats> inputs;  // the last batch's rows
  };

  [[nodiscard]] Region whole(BufferId buffer) const { return {buffer, 0, capacity_.rows}; }
  [[nodiscard]] const Pages& table(const Row& row) const {
    return tables_[static_cast<std::size_t>(row.sequence)];
  }
  [[nodiscard]] std::span<const ImageSpan> images(const Row& row) const {
    return images_[static_cast<std::size_t>(row.sequence)];
  }
  void feed(const std::vector<Row>& rows);

  Capacity capacity_;
  std::unique_ptr<Backend> backend_;
  std::vector<Layer> layers_;
  std::vector<Pages> tables_;
  std::vector<std::vector<ImageSpan>> images_;
};

}  // namespace thinbit::test
