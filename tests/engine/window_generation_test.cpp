// The window pool on real back ends, against the same model with every page kept.

#include "backend/window_pool.h"
#include "engine/model_fixture.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Tokens = std::vector<TokenId>;
using Pages = std::vector<std::int32_t>;

class WindowGeneration : public ModelTest {
 protected:
  WindowGeneration()
      : ModelTest({.layers = 3,
                   .hidden_size = 64,
                   .intermediate_size = 64,
                   .heads = 2,
                   .kv_heads = 1,
                   .head_size = 32}) {
    set_windows({16, 0, 40});
  }

  void set_windows(const std::vector<std::size_t>& windows) {
    for (Step& step : model.body) {
      auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      attention->window = windows.at(attention->cache);
      model.caches[attention->cache] = attention->needed_cache();
    }
  }

  /// Its pool has 4 pages, and a context has 10.
  [[nodiscard]] Capacity pooled() const {
    Capacity capacity = full_capacity(1, 640);
    capacity.window = model.window();
    return with_window_pool(capacity);
  }
};
THINBIT_TEST_ON_EVERY_BACKEND(WindowGeneration);

TEST_P(WindowGeneration, ReusedPagesGiveTheSameLogitsInLessMemory) {
  for (const std::size_t middle_window : {0U, 7U}) {
    set_windows({16, middle_window, 40});
    const auto run = [&](const Capacity& capacity) {
      const auto backend = make_backend(model, capacity);
      std::vector<float> all;
      evaluate(*backend, capacity, model, text(600, 1), 300,
               [&](std::size_t /*position*/, std::span<const float> logits) {
                 all.insert(all.end(), logits.begin(), logits.end());
               });
      return std::pair(all, backend->memory_use().kv_cache);
    };
    const auto [whole_logits, whole_bytes] = run(full_capacity(1, 640));
    const auto [logits, bytes] = run(pooled());
    EXPECT_TRUE(logits == whole_logits);
    EXPECT_EQ(bytes, whole_bytes / 30 * (middle_window == 0 ? 4 + 10 + 4 : 3 * 4));
  }
}

TEST_P(WindowGeneration, TurnsRegenerationsAndPartedPromptsEqualFreshRuns) {
  Rig chat = rig(pooled());
  Tokens whole;
  const auto reused_by = [&](const Tokens& prompt, std::size_t count) {
    Request request{.prompt = prompt, .max_tokens = count, .sampling = kVaried};
    request.sampling.seed = chat.engine.next_id();
    const Reply reply = chat.transcript.complete(request);
    EXPECT_TRUE(is_reply_to(request, reply.tokens));
    whole = joined(prompt, reply.tokens);
    return reply.reused;
  };
  EXPECT_EQ(reused_by(text(300, 1), 100), 0U);
  EXPECT_EQ(reused_by(text(300, 1), 10), 299U);
  EXPECT_EQ(reused_by(joined(whole, text(20, 2)), 10), 309U);
  EXPECT_EQ(reused_by(joined(text(50, 1), text(20, 3)), 10), 0U);
}

TEST_P(WindowGeneration, ARowNeedsThePagesOfItsWindowAndNoOthers) {
  const auto backend = make_backend(model, pooled());
  backend->set_tokens(0, 0, text(640, 1));
  backend->set_pages(0, 0, counting(10));
  backend->set_window_pages(0, 5, Pages{3, 1});
  const auto submit = [&](std::int32_t position) {
    const Row row{0, position};
    backend->submit({.rows = {&row, 1}});
    backend->collect();
  };
  submit(320 + 39);
  EXPECT_ERROR(submit(320 + 38), "position 358", "a page of its window");
  EXPECT_ERROR(submit(448), "position 448", "a page of its window");
  EXPECT_ERROR(backend->set_window_pages(0, 0, Pages{4}), "page 4");
  EXPECT_ERROR(backend->set_window_pages(0, 9, Pages{0, 1}), "page table");
  EXPECT_ERROR(backend->copy_window_page(0, 4), "page 4");
  EXPECT_ERROR(make_backend(model, full_capacity(1, 64))->set_window_pages(0, 0, Pages{0}),
               "no window pool");
  Capacity narrow = pooled();
  narrow.window = 16;
  EXPECT_ERROR(make_backend(model, narrow), "windows of 16", "window is 40");
}

}  // namespace
}  // namespace thinbit::test
