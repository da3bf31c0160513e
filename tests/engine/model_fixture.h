#pragma once

// The fixture of tests that run the engine over real back ends, with a tiny model.

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "engine/evaluate.h"
#include "engine/transcript.h"
#include "model/model_file.h"
#include "support/backends.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {

// Random weights often make greedy decoding repeat one token, which would prove little. At this
// temperature the reply varies, and still follows the logits.
inline constexpr Sampling kVaried{.temperature = 0.7F, .seed = 5};

class ModelTest : public BackendTest {
 protected:
  explicit ModelTest(const TinyModel& tiny = {}) : model(load(tiny)) {}

  static Model load(const TinyModel& tiny) {
    const TempDir folder;
    tiny.gguf().write(folder / "tiny.gguf");
    const ModelFile file(folder / "tiny.gguf");
    return tiny.draft_layer ? file.model_with_draft_layer() : file.model();
  }

  struct Rig {
    Rig(std::unique_ptr<Backend> made, const Capacity& capacity, const Model& model)
        : backend(std::move(made)),
          engine(*backend, capacity, model.vocabulary, model.state_bytes()) {}

    std::unique_ptr<Backend> backend;
    Engine engine;
    Transcript transcript{engine};
  };

  [[nodiscard]] Rig rig(const Capacity& capacity = full_capacity(1, 160)) const {
    return {make_backend(model, capacity), capacity, model};
  }

  /// Any ids of the vocabulary, without a short period.
  [[nodiscard]] std::vector<TokenId> text(std::size_t count, std::uint32_t seed) const {
    std::mt19937 random(seed);
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens) token = static_cast<TokenId>(random() % model.vocabulary);
    return tokens;
  }

  /// Whether each token is the one that the request, which has no filters, draws from the logits of
  /// a fresh run over the whole text. Batches of other shapes round differently, so a token also
  /// counts if it is in a near tie with that one. A constraint must be unused.
  [[nodiscard]] testing::AssertionResult is_reply_to(const Request& request,
                                                     const std::vector<TokenId>& reply) const {
    constexpr float kNearTie = 0.15F;  // of the logits' RMS; a token at random is 3 from the best
    if (reply.size() != request.max_tokens) {
      return testing::AssertionFailure() << reply.size() << " tokens, not " << request.max_tokens;
    }
    const std::vector<TokenId> whole = joined(request.prompt, reply);
    Capacity capacity = full_capacity(1, whole.size(), 1000);
    capacity.outputs = 5;
    testing::AssertionResult result = testing::AssertionSuccess();
    std::size_t checked = 0;
    const auto check = [&](std::size_t position, std::span<const float> logits) {
      const Sampling& sampling = request.sampling;
      const std::span recent =
          std::span(whole)
              .first(position + 1)
              .last(std::min(position + 1, static_cast<std::size_t>(sampling.penalty_window)));
      std::vector<float> scores;
      float squares = 0;
      for (const float logit : logits) {
        const auto token = static_cast<TokenId>(scores.size());
        const float uniform = sampling.uniform(static_cast<std::int32_t>(position), token);
        scores.push_back(
            sampling.penalize(logit, static_cast<int>(std::ranges::count(recent, token))) -
            (sampling.temperature * std::log(-std::log(uniform))));
        squares += logit * logit;
      }
      guide(request, whole[position + 1], scores);
      const auto best = std::ranges::max_element(scores);
      const float gap = (*best - scores[static_cast<std::size_t>(whole[position + 1])]) /
                        std::sqrt(squares / static_cast<float>(logits.size()));
      if (result && gap > kNearTie) {
        result = testing::AssertionFailure()
                 << "after a prompt of " << request.prompt.size() << ", token " << checked << " of "
                 << testing::PrintToString(reply) << " should be " << best - scores.begin()
                 << ", which scores higher by " << gap << " of the logits' RMS";
      }
      ++checked;
    };
    evaluate(*make_backend(model, capacity), capacity, model,
             std::span(whole).first(whole.size() - 1), request.prompt.size() - 1, check);
    EXPECT_EQ(checked, reply.size());
    return result;
  }

  /// Applies the request's biases and mask, and moves its constraint on past `chosen`.
  static void guide(const Request& request, TokenId chosen, std::vector<float>& scores) {
    for (const auto& [token, bias] : request.logit_bias)
      scores[static_cast<std::size_t>(token)] += bias;
    if (!request.constraint) return;
    std::vector<std::uint32_t> mask(mask_words(scores.size()));
    if (request.constraint->fill_mask(mask)) {
      for (TokenId token = 0; float& score : scores) {
        if (!mask_allows(mask.data(), token++)) score = -INFINITY;
      }
    }
    request.constraint->accept(chosen);
  }

  /// Three choices with room for their shared page and one each, which they all outgrow.
  void check_crowded_choices() const {
    Rig shared =
        rig({.sequences = 3, .context = 192, .pages = 6, .rows = 32, .outputs = 3, .snapshots = 2});
    std::map<RequestId, Request> requests;
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      Request request{.prompt = text(120, 1), .max_tokens = 14, .sampling = kVaried};
      request.sampling.seed = seed;
      requests[shared.engine.submit(request)] = request;
    }
    shared.transcript.drain();
    EXPECT_EQ(shared.engine.counters().reused_tokens, 2U * 119);
    EXPECT_GT(shared.engine.counters().preemptions, 0U);
    for (const auto& [id, request] : requests) {
      EXPECT_TRUE(is_reply_to(request, shared.transcript[id].tokens));
    }
  }

  Model model;
};

}  // namespace thinbit::test
