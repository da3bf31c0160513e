// Assigns buffers to values by liveness.
#include <utility>

#include "model/builder.h"

namespace thinbit {
namespace {

std::vector<BufferId*> inputs_of(Step& step) {
  using Inputs = std::vector<BufferId*>;
  return std::visit(Overloaded{[](Embedding& lookup) {
                                 return lookup.bag ? Inputs{&lookup.bag->buffer} : Inputs{};
                               },
                               [](Combine& sum) {
                                 Inputs inputs{&sum.input};
                                 if (sum.add) inputs.push_back(&*sum.add);
                                 if (sum.gate) inputs.push_back(&*sum.gate);
                                 return inputs;
                               },
                               [](Experts& experts) {
                                 Inputs inputs{&experts.input, &experts.router};
                                 if (experts.shared) inputs.push_back(&*experts.shared);
                                 return inputs;
                               },
                               [](LayerNorm& norm) {
                                 Inputs inputs{&norm.input};
                                 if (norm.add) inputs.push_back(&*norm.add);
                                 return inputs;
                               },
                               [](FullAttention& attention) {
                                 Inputs inputs{&attention.queries.buffer, &attention.keys.buffer,
                                               &attention.values.buffer};
                                 if (attention.turns) inputs.push_back(&*attention.turns);
                                 return inputs;
                               },
                               [](auto& other) { return Inputs{&other.input}; }},
                    step);
}

class BufferAllocator {
 public:
  BufferAllocator(Model& model, const std::vector<std::vector<Step>*>& programs)
      : sizes_(model.buffer_sizes) {
    for (const std::size_t size : std::exchange(sizes_, {})) values_.push_back({size});
    for (std::vector<Step>* program : programs) {
      for (Step& step : *program) {
        for (const BufferId* input : inputs_of(step)) ++values_[*input].reads_left;
      }
    }
  }

  /// Gives a value that the back end itself reads or writes a buffer that no other shares.
  void reserve(BufferId& value) {
    ++values_[value].reads_left;
    value = allocate(value);
  }

  void assign(std::vector<Step>& steps) {
    std::vector<Step> kept;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      Step& step = kept.emplace_back(std::move(steps[i]));
      if (i + 1 < steps.size() && fold(step, steps[i + 1])) ++i;
      // The output is placed while the inputs are live, so it is none of them.
      std::visit([&](auto& kind) { kind.output = allocate(kind.output); }, step);
      for (BufferId* input : inputs_of(step)) {
        --values_[*input].reads_left;
        *input = values_[*input].buffer.value();
      }
    }
    steps = std::move(kept);
  }

 private:
  struct Lifetime {
    std::size_t size = 0;
    std::size_t reads_left = 0;
    std::optional<BufferId> buffer;
  };

  /// The sum overwrites the addend, so `next` must be the last to read either of its inputs.
  bool fold(Step& step, const Step& next) {
    auto* projection = std::get_if<Projection>(&step);
    const auto* sum = std::get_if<Combine>(&next);
    if (projection == nullptr || projection->epilogue != Epilogue::kStore || sum == nullptr ||
        !sum->add || sum->norm || sum->soft_cap != 0 || sum->times != 1 || sum->scale != 1 ||
        sum->offset != 0 || sum->gate || sum->input != projection->output ||
        values_[sum->output].buffer || values_[sum->input].reads_left != 1 ||
        values_[*sum->add].reads_left != 1) {
      return false;
    }
    projection->epilogue = Epilogue::kAdd;
    projection->output = sum->output;
    values_[sum->output].buffer = values_[*sum->add].buffer;
    occupants_[values_[sum->output].buffer.value()] = sum->output;
    return true;
  }

  /// Takes the smallest free buffer that fits, or else enlarges the largest.
  BufferId allocate(BufferId id) {
    Lifetime& value = values_[id];
    if (value.buffer) return *value.buffer;
    for (BufferId buffer = 0; buffer < sizes_.size(); ++buffer) {
      if (values_[occupants_[buffer]].reads_left > 0) continue;
      const std::size_t best = value.buffer ? sizes_[*value.buffer] : 0;
      const std::size_t size = sizes_[buffer];
      if (best < value.size ? size > best : value.size <= size && size < best)
        value.buffer = buffer;
    }
    if (!value.buffer) {
      value.buffer = sizes_.size();
      sizes_.emplace_back();
      occupants_.emplace_back();
    }
    sizes_[*value.buffer] = std::max(sizes_[*value.buffer], value.size);
    occupants_[*value.buffer] = id;
    return *value.buffer;
  }

  std::vector<Lifetime> values_;
  std::vector<std::size_t>& sizes_;  // the size of each buffer
  std::vector<BufferId> occupants_;  // the latest value in each buffer
};

}  // namespace

void assign_buffers(Model& model) {
  // In the order in which they run, so that the head spares what the draft layer reads.
  std::vector programs{&model.body, &model.head};
  std::optional<DraftLayer>& draft = model.draft_layer;
  if (draft)
    programs.insert(programs.end(), {&draft->hidden_export, &draft->feed, &draft->predict});
  BufferAllocator allocator(model, programs);
  allocator.reserve(model.logits);
  for (BufferId& input : model.inputs) allocator.reserve(input);
  if (draft) allocator.reserve(draft->hidden);
  if (draft) allocator.reserve(draft->input);
  for (std::vector<Step>* program : programs) allocator.assign(*program);
}

}  // namespace thinbit
