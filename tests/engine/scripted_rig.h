#pragma once

#include "engine/scripted_backend.h"
#include "engine/speculation/layer_drafter.h"
#include "engine/speculation/model_drafter.h"
#include "engine/transcript.h"

namespace thinbit::test {

inline Capacity small(std::size_t sequences, std::size_t context, std::size_t snapshots = 4) {
  Capacity capacity = full_capacity(sequences, context, 8);
  capacity.snapshots = snapshots;
  return capacity;
}

inline std::vector<TokenId> expected(const Request& request, std::size_t count) {
  return ScriptedBackend::continuation(request, count);
}

/// An engine over the scripted back end.
struct ScriptedRig {
  explicit ScriptedRig(const Capacity& capacity = small(1, 256), bool asynchronous = true,
                       bool recurrent = false, Drafts drafts = Drafts::kNone,
                       Speculation speculation = {.adaptive = false}, std::size_t draft_window = 0,
                       std::optional<StreamTurns> turns = {})
      : backend(capacity, asynchronous, recurrent),
        draft_capacity(draft_model_capacity(capacity, draft_window)),
        draft_model(draft_capacity, asynchronous, recurrent),
        engine(backend, capacity, ScriptedBackend::kVocabulary,
               recurrent ? ScriptedBackend::kStateBytes : 0,
               with_source(std::move(speculation), drafts, capacity, recurrent), std::move(turns)) {
  }

  Speculation with_source(Speculation speculation, Drafts drafts, const Capacity& capacity,
                          bool recurrent) {
    if (drafts == Drafts::kLookup) speculation.lookup = true;
    if (drafts == Drafts::kLayer) speculation.drafter = make_layer_drafter(backend, capacity);
    if (drafts == Drafts::kModel) {
      speculation.drafter =
          make_model_drafter(draft_model, draft_capacity, ScriptedBackend::kVocabulary,
                             recurrent ? ScriptedBackend::kStateBytes : 0);
    }
    return speculation;
  }

  /// How much of the prompt was reused, for a reply of 3 that must be right and cost only the rest.
  std::size_t reused_by(Request request) {
    request.max_tokens = 3;
    const std::size_t rows = backend.counts().rows;
    const Reply reply = transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 3));
    EXPECT_EQ(backend.counts().rows - rows, request.prompt.size() - reply.reused + 2);
    return reply.reused;
  }

  ScriptedBackend backend;
  Capacity draft_capacity;
  ScriptedBackend draft_model;
  Engine engine;
  Transcript transcript{engine};
};

}  // namespace thinbit::test
