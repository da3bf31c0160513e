#include "service/draft_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/model_drafter.h"
#include "formats/diagnostics.h"
#include "tokenizer/tokenizer.h"

namespace thinbit {
namespace {

/// Models of one family pad their vocabularies differently, by a few hundred.
constexpr std::size_t kMostExtraTokens = 1024;

}  // namespace

void check_same_vocabulary(const Tokenizer& model, const Tokenizer& draft) {
  const std::size_t shared = std::min(model.size(), draft.size());
  if (std::max(model.size(), draft.size()) - shared > kMostExtraTokens) {
    fail("the draft model must share the model's vocabulary, but has {} tokens, not {}",
         draft.size(), model.size());
  }
  for (TokenId token = 0; std::cmp_less(token, shared); ++token) {
    const std::string_view wanted = model.bytes(token);
    const std::string_view found = draft.bytes(token);
    if (found == wanted || found.empty() || wanted.empty()) continue;
    if (model.is_control(token) && draft.is_control(token)) continue;
    fail("the draft model must share the model's vocabulary, but its token {} is '{}', not '{}'",
         token, printable(found), printable(wanted));
  }
}

DraftModel::DraftModel(const LocalModel& source, const ModelFile& drafted_for) {
  const ModelFile file = source.open();
  name_ = file.summary().name;
  check_same_vocabulary(drafted_for.tokenizer(), file.tokenizer());
  model_ = file.model();
  weight_bytes_ = thinbit::weight_bytes(model_);
  state_bytes_ = model_.state_bytes();
}

MemoryUse DraftModel::planned_gpu_memory(const Capacity& capacity) const {
  return cuda::planned_memory(model_, draft_model_capacity(capacity, model_.window()));
}

void DraftModel::load(const Device& device, const Capacity& capacity,
                      const BackendOptions& options) {
  capacity_ = draft_model_capacity(capacity, model_.window());
  backend_ = make_backend(device, model_, capacity_, options);
  release_weights(model_);
}

std::unique_ptr<Drafter> DraftModel::make_drafter() const {
  return make_model_drafter(*backend_, capacity_, model_.vocabulary, state_bytes_);
}

}  // namespace thinbit
