// Speculation over real back ends, with tiny models: replies are what they are without it.

#include "engine/model_fixture.h"
#include "engine/speculation/layer_drafter.h"
#include "engine/speculation/model_drafter.h"

namespace thinbit::test {
namespace {

using Tokens = std::vector<TokenId>;

constexpr TokenId kLetters = 3;
/// Greedy, and yet it does not settle on one letter.
constexpr Sampling kRestless{.frequency_penalty = 0.5F, .penalty_window = 8};

/// Random weights guess at random, so replies are kept to a few letters, where that is often right.
Request in_few_letters(Tokens prompt, std::size_t max_tokens, Sampling sampling) {
  for (TokenId& token : prompt) token %= kLetters;
  Request request{.prompt = std::move(prompt), .max_tokens = max_tokens, .sampling = sampling};
  for (TokenId letter = 0; letter < kLetters; ++letter) request.logit_bias.push_back({letter, 100});
  return request;
}

/// No letter comes three times running.
std::shared_ptr<TokenConstraint> no_triples() {
  return std::make_shared<RuleConstraint>([](const Tokens& reply, TokenId next) {
    return reply.size() < 2 || reply.back() != next || reply[reply.size() - 2] != next;
  });
}

class SpeculativeGeneration : public ModelTest {
 protected:
  struct DraftingRig {
    DraftingRig(const Model& model, Drafts drafts, const Capacity& capacity)
        : backend(make_backend(model, capacity)),
          engine(*backend, capacity, model.vocabulary, model.state_bytes(),
                 speculation(model, drafts, capacity)) {}

    /// The draft model differs from the model in its feed-forward layers and a few more tokens.
    Speculation speculation(const Model& model, Drafts drafts, const Capacity& capacity) {
      Speculation made{.lookup = drafts == Drafts::kLookup, .adaptive = false};
      if (drafts == Drafts::kLayer) made.drafter = make_layer_drafter(*backend, capacity);
      if (drafts == Drafts::kModel) {
        const Model draft =
            load({.architecture = model.state_bytes() > 0 ? "qwen35" : "qwen3", .vocabulary = 270});
        const Capacity draft_capacity = draft_model_capacity(capacity, draft.window());
        draft_backend = make_backend(draft, draft_capacity);
        made.drafter = make_model_drafter(*draft_backend, draft_capacity, draft.vocabulary,
                                          draft.state_bytes());
      }
      return made;
    }

    std::unique_ptr<Backend> backend;
    std::unique_ptr<Backend> draft_backend;
    Engine engine;
    Transcript transcript{engine};
  };

  /// Calls check(rig) for every source of drafts, with each of `families_`.
  template <class Check>
  void for_each_rig(std::size_t sequences, std::size_t most_drafts, Check check) {
    Capacity capacity = with_drafts(full_capacity(sequences, 192), most_drafts);
    capacity.snapshots = 4;
    for (const std::string& family : families_) {
      TinyModel tiny{.architecture = family, .intermediate_size = 256, .expert_size = 64};
      tiny.draft_layer = tiny.is_hybrid();
      model = load(tiny);
      for (const Drafts drafts : kEverySource) {
        if (drafts == Drafts::kLayer && !tiny.draft_layer) continue;
        SCOPED_TRACE(fmt::format("source {} in {}", static_cast<int>(drafts), family));
        DraftingRig drafting(model, drafts, capacity);
        check(drafting);
        const Counters counters = drafting.engine.counters();
        EXPECT_GT(counters.accepted_tokens, 0U);
        EXPECT_GT(counters.drafted_tokens, counters.accepted_tokens);
      }
    }
  }

  /// On the CPU, whose rounding does not depend on the batch, to the token.
  void expect_as_without_drafts(Request request, const Reply& reply) const {
    if (request.constraint) request.constraint = no_triples();
    EXPECT_TRUE(is_reply_to(request, reply.tokens));
    if (is_cuda(GetParam())) return;
    if (request.constraint) request.constraint = no_triples();
    EXPECT_EQ(reply.tokens, rig(full_capacity(1, 192)).transcript.complete(request).tokens);
  }

  /// The chance of each reply of `length` letters, numbered with the first as the highest digit.
  [[nodiscard]] std::vector<double> chances(const Request& request, std::size_t length) const {
    const Capacity capacity = full_capacity(1, 64);
    const auto backend = make_backend(model, capacity);
    std::vector<std::pair<Tokens, double>> texts{{request.prompt, 1}};
    for (; length > 0; --length) {
      for (const auto& [start, chance] : std::exchange(texts, {})) {
        std::vector<double> weights;
        evaluate(*backend, capacity, model, start, start.size() - 1,
                 [&](std::size_t /*position*/, std::span<const float> logits) {
                   for (const float logit : logits.first(kLetters))
                     weights.push_back(std::exp(logit / request.sampling.temperature));
                 });
        const double sum = std::reduce(weights.begin(), weights.end());
        for (TokenId letter = 0; const double weight : weights)
          texts.emplace_back(joined(start, {letter++}), chance * weight / sum);
      }
    }
    std::vector<double> found(texts.size());
    std::ranges::transform(texts, found.begin(), [](const auto& each) { return each.second; });
    return found;
  }

  std::vector<std::string> families_{"qwen3", "qwen35", "qwen3moe", "qwen35moe", "granitemoe"};
};

// The scalar kernels add nothing to what the back-end tests show of them.
INSTANTIATE_TEST_SUITE_P(, SpeculativeGeneration,
                         testing::Values(BackendKind::kCpu, BackendKind::kCuda,
                                         BackendKind::kCudaSeparate),
                         testing::PrintToStringParamName());

TEST_P(SpeculativeGeneration, GreedyTurnsFromThePrefixCacheAreUnchanged) {
  for (const std::size_t most_drafts : {std::size_t{3}, kMaxDrafts}) {
    for_each_rig(1, most_drafts, [&](DraftingRig& drafting) {
      Request turn = in_few_letters(text(50, 1), 30, kRestless);
      for (const std::size_t reused : {0U, 79U}) {
        const Reply reply = drafting.transcript.complete(turn);
        expect_as_without_drafts(turn, reply);
        EXPECT_EQ(reply.reused, reused);
        turn.prompt = joined(joined(turn.prompt, reply.tokens), {2, 0, 1});
      }
    });
  }
}

TEST_P(SpeculativeGeneration, StreamsWithGrammarsAndSeedsAreUnchanged) {
  for_each_rig(4, kMaxDrafts, [&](DraftingRig& drafting) {
    std::map<RequestId, Request> requests;
    for (std::uint32_t stream = 0; stream < 5; ++stream) {
      Request request = in_few_letters(text(20 + (10 * stream), stream), 24,
                                       stream % 2 == 0 ? kRestless : kVaried);
      request.sampling.logprobs = stream == 3;
      if (stream >= 2) request.constraint = no_triples();
      requests[drafting.engine.submit(request)] = request;
    }
    drafting.transcript.drain();
    for (const auto& [id, request] : requests)
      expect_as_without_drafts(request, drafting.transcript[id]);
  });
}

TEST_P(SpeculativeGeneration, SampledRepliesFollowTheModelsDistribution) {
  constexpr std::size_t kDraws = 500;
  constexpr double kChiSquareLimit = 61.7;  // which 26 degrees of freedom pass once in 10,000 times
  families_ = {"qwen3", "qwen35"};          // experts play no part in the draw
  for_each_rig(1, 2, [&](DraftingRig& drafting) {
    // A GPU has two tokens in flight before a draft layer has a hidden state to start from.
    const std::size_t length = drafting.backend->is_asynchronous() ? 4 : 3;
    Request request =
        in_few_letters({0, 1, 2, 2, 1, 0, 0, 1, 2, 1, 0, 1, 2}, length, {.temperature = 1.5F});
    request.boundaries = {request.prompt.size()};
    request.snapshot_at_end = false;
    std::vector<double> wanted(kLetters * kLetters * kLetters);  // of the last three
    for (std::size_t number = 0; const double chance : chances(request, length)) {
      wanted[number++ % wanted.size()] += chance;
    }
    std::vector<double> counts(wanted.size());
    for (; request.sampling.seed < kDraws; ++request.sampling.seed) {
      std::size_t number = 0;
      for (const TokenId letter : drafting.transcript.complete(request).tokens)
        number = (number * kLetters) + static_cast<std::size_t>(letter);
      ++counts[number % counts.size()];
    }
    double chi_square = 0;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      chi_square += std::pow(counts[i] - (kDraws * wanted[i]), 2) / (kDraws * wanted[i]);
    }
    EXPECT_LT(chi_square, kChiSquareLimit);
    EXPECT_GT(drafting.engine.counters().accepted_tokens, kDraws / 10);
  });
}

}  // namespace
}  // namespace thinbit::test
