#include "cuda/resident/program.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace thinbit::cuda {
namespace {

/// Below this many tile pairs, the split-K fix-up costs more than it saves.
constexpr int kMinSplitKPairs = 64;
/// A block multiplies so much in the time that another saves by being ready for its heads.
constexpr int kBytesWorthSparing = 20 * 1024;

constexpr const char* kNotChained = "a step does not read the output of the one before it";
constexpr const char* kPartOfAVector = "a step reads part of a vector";

/// The start of one of the model's buffers.
struct Vector {
  const float* values;
  int pitch;
  int width;
};

/// The steps that write one vector. Its output grows as the steps that read it are translated.
struct Link {
  int width = 0;
  int depth = 0;                ///< links before it, counted as kLinksUntilReuse does
  bool in_whole_blocks = true;  ///< whether each writer's part can be quantised by itself
  StepOutput output;
  std::vector<std::size_t> writers;
};

/// Reuses exchange slots across layers, so that they stay in L2.
class SlotAllocator {
 public:
  /// `is_current(link)` says whether a link may yet get more readers.
  template <class IsCurrent>
  ExchangeSlot take(int packets, int link, int depth, IsCurrent is_current) {
    packets = round_up(packets, 8);  // whole cache lines
    auto slot = std::ranges::find_if(slots_, [&](const Slot& each) {
      return each.packets == packets && each.last_read + kLinksUntilReuse <= depth &&
             !is_current(each.link);
    });
    if (slot == slots_.end()) {
      slot = slots_.insert(slot, {.at = size_, .packets = packets});
      size_ += packets;
    }
    slot->link = link;
    slot->last_read = depth;
    return {link, slot->at};
  }

  void note_reader(ExchangeSlot slot, int depth) {
    std::ranges::find(slots_, slot.at, &Slot::at)->last_read = depth;
  }

  [[nodiscard]] int size() const { return size_; }

 private:
  struct Slot {
    int at = 0;
    int packets = 0;
    int link = 0;
    int last_read = 0;  // the depth of its last reader
  };

  std::vector<Slot> slots_;
  int size_ = 0;
};

class ProgramWriter {
 public:
  /// `shared_caches` are the pages of the caches that more than one step reads.
  ProgramWriter(int blocks, int scratch_bytes, std::set<const std::byte*> shared_caches)
      : blocks_(blocks), scratch_bytes_(scratch_bytes), shared_caches_(std::move(shared_caches)) {}

  /// Afterwards the model's buffers hold what they would after separate kernels.
  void add_all(std::span<const BoundStep> steps) {
    for (const BoundStep& step : steps) std::visit([&](const auto& each) { add(each); }, step);
    for (const auto& [buffer, content] : contents_) {
      links_[content.link].output.plain = content.written;
      links_[content.link].output.plain_pitch = content.pitch;
    }
  }

  [[nodiscard]] int step_count() const { return static_cast<int>(steps_.size()); }

  ResidentProgram finish(int body_steps) {
    if (sizeof(Packet) * kResidentRows * allocator_.size() > max_exchange_bytes(widest_head_) ||
        links_.size() > kMaxLinks) {
      throw Declined("the model is too wide or too deep for the exchange buffer");
    }
    for (const Link& link : links_) {
      for (const std::size_t writer : link.writers) steps_[writer].output = link.output;
    }
    return ResidentProgram{std::move(steps_), body_steps, static_cast<int>(links_.size()),
                           allocator_.size()};
  }

 private:
  struct Content {
    int link = 0;
    float* written = nullptr;  ///< null while the buffer is as the kernel found it
    int pitch = 0;
  };

  /// A step that stores keys and values for others, which need its input for the batch's own.
  struct CacheOwner {
    AttentionStep step;
    int input = 0;
  };

  int begin_link(int width, int depth) {
    links_.push_back({.width = width, .depth = depth});
    return static_cast<int>(links_.size()) - 1;
  }
  int begin_link(int width) {
    return begin_link(width, expert_input_ != nullptr ? depth_ : ++depth_);
  }

  /// The next step starts with the block after this one's last task, which spreads the remainders.
  void append(int link, ResidentStep step, int tasks) {
    step.first_block = next_block_;
    step.scratch_bytes = round_up(step.scratch_bytes, 128);
    if (step.scratch_bytes > scratch_bytes_)
      throw Declined("the card has too little shared memory");
    next_block_ = (next_block_ + tasks) % blocks_;
    links_[link].writers.push_back(steps_.size());
    steps_.push_back(step);
    tasks_.push_back(tasks);
  }

  void end_link(int link, float* buffer, int pitch) {
    contents_[buffer] = {link, buffer, pitch};
    last_output_ = buffer;
  }

  ExchangeSlot new_slot(int link, int packets) {
    return allocator_.take(packets, link, links_[link].depth, [&](int other) {
      return std::ranges::any_of(contents_,
                                 [&](const auto& entry) { return entry.second.link == other; }) ||
             std::ranges::any_of(cache_owners_,
                                 [&](const auto& entry) { return entry.second.input == other; });
    });
  }
  ExchangeSlot open(ExchangeSlot& slot, int link, int packets, int reader) {
    if (!slot.exists()) slot = new_slot(link, packets);
    allocator_.note_reader(slot, links_[reader].depth);
    return slot;
  }
  ExchangeSlot floats_of(int source, int reader) {
    return open(links_[source].output.floats, source, ceil_div(links_[source].width, kPacketFloats),
                reader);
  }
  ExchangeSlot codes_of(int source, InputKind kind, const float* norm_weight, int reader) {
    StepOutput& out = links_[source].output;
    out.norm_weight = norm_weight;
    return open(kind == InputKind::kInt8By16 ? out.codes_by_16 : out.codes_by_32, source,
                links_[source].width / kBlockColumns * kBlockPackets, reader);
  }

  ExchangeSlot squares_of(int source, int reader) {
    return open(links_[source].output.squares, source, links_[source].width / kBlockColumns,
                reader);
  }

  int add_requantize(const ResidentRequantize& params, std::optional<int> source) {
    // A step that reads a model's buffer waits for nothing, so it may reuse no slot.
    const int link = source ? begin_link(params.columns) : begin_link(params.columns, 0);
    const bool rotates = params.signs != nullptr;
    ResidentStep step{.kind = rotates ? StepKind::kRotation : StepKind::kRequantize,
                      .scratch_bytes = sizeof(RotationMemory)};
    step.requantize = params;
    if (source) step.input = floats_of(*source, link);
    append(link, step, ceil_div(params.columns, rotates ? kRotationColumns : kRequantizeColumns));
    return link;
  }

  /// The link that supplies `source` as codes after that norm: itself, if its writers can.
  int coder_of(int source, const float* norm_weight) {
    const StepOutput& out = links_[source].output;
    const bool coded = out.codes_by_16.exists() || out.codes_by_32.exists();
    if (links_[source].in_whole_blocks && (!coded || out.norm_weight == norm_weight)) return source;
    return add_requantize({.columns = links_[source].width}, source);
  }

  /// The link that holds just that vector.
  int link_of(const Vector& vector) {
    if (!contents_.contains(vector.values)) {
      const int link = add_requantize(
          {.plain = vector.values, .plain_pitch = vector.pitch, .columns = vector.width}, {});
      contents_[vector.values] = {link};
    }
    const int link = contents_[vector.values].link;
    if (links_[link].width != vector.width) throw Declined(kPartOfAVector);
    return link;
  }
  int link_of_input(const Vector& input) {
    if (last_output_ != nullptr && input.values != last_output_ && input.values != expert_input_) {
      throw Declined(kNotChained);
    }
    return link_of(input);
  }

  /// Until the layer's Experts step, other steps may read `input` too.
  int begin_expert_layer(const ProjectionInput& input) {
    const int source = link_of_input(vector_of(input));
    if (expert_input_ == nullptr) ++depth_;
    expert_input_ = input.values;
    return source;
  }

  static Vector vector_of(const ProjectionInput& input) {
    return {static_cast<const float*>(input.values), input.pitch, input.columns};
  }

  void add(const BoundProjection& projection) {
    const ProjectionInput& input = projection.input;
    const std::vector<BoundMatrix>& parts = projection.matrices;
    const int width = parts.back().first_output + parts.back().outputs;
    const int source =
        projection.routes ? begin_expert_layer(input) : link_of_input(vector_of(input));
    std::optional<int> prior;
    if (parts.front().epilogue == FusedEpilogue::kAdd) {
      prior = link_of({projection.output, projection.output_pitch, width});
    }

    // The links that supply codes, unrotated and rotated.
    std::map<bool, int> coders;
    for (const BoundMatrix& part : parts) {
      if (!part.matrix.layout.is_integer() || coders.contains(part.rotated)) continue;
      const ResidentRequantize rotation{nullptr, input.signs, input.rotation_block, 0,
                                        input.columns};
      coders[part.rotated] =
          part.rotated ? add_requantize(rotation, source) : coder_of(source, input.norm_weight);
    }

    int link = begin_link(width);
    // Skinny GEMVs go first, while blocks would be waiting for a requantise step.
    for (const BoundMatrix& part : parts) {
      if (!part.matrix.layout.is_integer()) add_skinny_gemv(part, input, source, link);
    }
    for (const BoundMatrix& part : parts) {
      if (!part.matrix.layout.is_integer()) continue;
      if (part.epilogue == FusedEpilogue::kGate) prior = std::exchange(link, begin_link(width));
      add_matmul(part, input, coders[part.rotated], prior, link);
    }
    end_link(link, projection.output, projection.output_pitch);
    follows_matmul_ = true;
  }

  void add(const BoundCombine& combine) {
    const auto& [input, added, gate, output, offset, rule] = combine;
    const auto is_last = [&](const BoundBuffer& operand) { return operand.values == last_output_; };
    if (last_output_ != nullptr && !is_last(input) && !is_last(added) && !is_last(gate))
      throw Declined(kNotChained);
    const auto link_from = [&](const BoundBuffer& operand, int first) -> std::optional<int> {
      if (operand.values == nullptr) return std::nullopt;
      const auto content = contents_.find(operand.values);
      if (first != 0 && content != contents_.end() && content->second.written != nullptr)
        throw Declined(kPartOfAVector);
      return link_of({operand.values + first, operand.pitch, rule.size});
    };
    int source = link_from(input, offset).value_or(0);
    const std::optional<int> addend = link_from(added, offset);
    const std::optional<int> gates = link_from(gate, 0);
    const bool normed = rule.norm_weight != nullptr;
    if (normed && !links_[source].in_whole_blocks)
      source = add_requantize({.columns = rule.size}, source);

    const int link = begin_link(rule.size, depth_);
    ResidentStep step{.kind = StepKind::kCombine, .input = floats_of(source, link)};
    step.combine = {.rule = rule,
                    .squares = normed ? squares_of(source, link) : ExchangeSlot{},
                    .added = addend ? floats_of(*addend, link) : ExchangeSlot{},
                    .gate = gates ? floats_of(*gates, link) : ExchangeSlot{}};
    append(link, step, ceil_div(rule.size, kRequantizeColumns));
    end_link(link, output.values, output.pitch);
  }

  void add(const BoundExperts& experts) {
    const auto& [input, rule, router, shared, output, parts, scales, adds_input] = experts;
    const int source = begin_expert_layer(input);
    const bool shares = shared.values != nullptr;
    const int logits = link_of({router.values, router.pitch, rule.experts + (shares ? 1 : 0)});
    const int shared_output = shares ? link_of({shared.values, shared.pitch, input.columns}) : 0;
    const int coder = coder_of(source, input.norm_weight);
    const int padded_size = parts.back().matrix.strip_pairs() * kTileColumns;
    const auto routing_of = [&](const BoundMatrix& part, int link) {
      return ResidentRouting{.scales = experts.scales,
                             .logits = floats_of(logits, link),
                             .rule = rule,
                             .expert_strips = part.matrix.strips(),
                             .expert_pairs = part.matrix.strip_pairs()};
    };

    std::optional<int> gated;
    for (BoundMatrix part : std::span(parts).first(parts.size() - 1)) {
      const int link = begin_link(rule.used * padded_size);
      ResidentRouting routing = routing_of(part, link);
      routing.padding_blocks =
          static_cast<std::uint8_t>((padded_size - part.outputs) / kBlockColumns);
      routing.weighs = part.epilogue != FusedEpilogue::kStore;
      part.matrix.rows *= rule.used;
      part.outputs *= rule.used;
      add_matmul(part, input, coder, std::exchange(gated, link), link, routing);
    }

    BoundMatrix down = parts.back();
    const int link = begin_link(down.outputs);
    ResidentRouting routing = routing_of(down, link);
    if (shares) routing.shared = floats_of(shared_output, link);
    routing.adds_up = true;
    down.matrix.columns = rule.used * padded_size;
    add_matmul(down, {}, link - 1, adds_input ? std::optional(source) : std::nullopt, link,
               routing);
    end_link(link, output.values, output.pitch);
    expert_input_ = nullptr;
    follows_matmul_ = true;
  }

  void add_skinny_gemv(const BoundMatrix& part, const ProjectionInput& input, int source,
                       int link) {
    ResidentStep step{.kind = StepKind::kSkinnyGemv,
                      .scratch_bytes = sizeof(SkinnyGemvMemory),
                      .input = floats_of(source, link)};
    step.skinny = {part.matrix, input.norm_weight, part.bias, input.epsilon, part.first_output};
    links_[link].in_whole_blocks = false;
    append(link, step, ceil_div(part.matrix.rows, kPacketFloats));
  }

  void add_matmul(const BoundMatrix& part, const ProjectionInput& input, int source,
                  std::optional<int> prior, int link, const ResidentRouting& routing = {}) {
    const PackedMatrix& matrix = part.matrix;
    const InputKind kind = int8_kind(matrix.layout);
    ResidentStep step{.input = codes_of(source, kind, input.norm_weight, link)};
    step.matmul = {
        .tiles = matrix.tiles,
        .bias = part.bias,
        .prior = prior ? floats_of(*prior, link) : ExchangeSlot{},
        .squares = input.norm_weight != nullptr ? squares_of(source, link) : ExchangeSlot{},
        .layout = layout_index(matrix.layout),
        .strips = matrix.strips(),
        .task_strips = part.epilogue == FusedEpilogue::kGlu ? 2 : 1,
        .strip_pairs = matrix.strip_pairs(),
        .stage_pairs = stage_pairs(matrix.layout),
        .pair_bytes = TileFormat(matrix.layout).pair_bytes(),
        .input_packets = matrix.columns / kBlockColumns * kBlockPackets,
        .first_output = part.first_output,
        .outputs = part.outputs,
        .epsilon = input.epsilon,
        .input_kind = kind,
        .epilogue = part.epilogue,
        .activation = part.activation,
        .routing = routing};
    if (part.first_output % kBlockColumns != 0) links_[link].in_whole_blocks = false;
    const int tasks = ceil_div(matrix.strips(), step.matmul.task_strips);
    append(link, step, split_k_remainder(step.matmul, tasks, link));
  }

  /// Gives the last, partial wave to split-K. Returns the task count, with each part as one.
  int split_k_remainder(ResidentMatmul& matmul, int tasks, int link) {
    const int left_over = tasks % blocks_;
    const int most_parts = left_over == 0 ? 0 : std::min(blocks_ / left_over, kMostParts);
    if (matmul.is_routed() || tasks < blocks_ || most_parts < 2 ||
        matmul.strip_pairs % kConsumerWarps != 0 ||
        matmul.task_strips * matmul.strip_pairs < kMinSplitKPairs) {
      return tasks;
    }
    matmul.part_pairs = round_up(ceil_div(matmul.strip_pairs, most_parts), kConsumerWarps);
    matmul.parts = new_slot(link, blocks_ * kWarpLanes);
    return tasks - left_over + (left_over * ceil_div(matmul.strip_pairs, matmul.part_pairs));
  }

  /// Gives every layer's heads to the first `mixers` blocks, which then have their code at hand.
  /// Those get the least of the matmul before, and if that costs little none of it, so that they
  /// are ready when it ends.
  void reserve_mixer_blocks(const Link& matmul, int mixers) {
    int tasks = 0;
    int task_bytes = 0;
    bool shares = false;
    for (const std::size_t writer : matmul.writers) {
      tasks += tasks_[writer];
      if (steps_[writer].kind != StepKind::kMatmul) continue;
      const ResidentMatmul& part = steps_[writer].matmul;
      task_bytes = std::max(task_bytes, part.strip_pairs * part.pair_bytes);
      shares = shares || part.part_pairs > 0;
    }
    const auto busiest = [&](int blocks) { return ceil_div(tasks, blocks) * task_bytes; };
    const bool spares = !shares && 4 * mixers <= blocks_ &&
                        busiest(blocks_ - mixers) <= busiest(blocks_) + kBytesWorthSparing;
    const int blocks = spares ? blocks_ - mixers : blocks_;
    int next = (blocks - (tasks % blocks)) % blocks;
    for (const std::size_t writer : matmul.writers) {
      steps_[writer].spared_blocks = blocks_ - blocks;
      steps_[writer].first_block = next;
      next = (next + tasks_[writer]) % blocks;
    }
    next_block_ = 0;
  }

  /// Begins the link of a step that works head by head.
  int begin_mixer(ResidentStep& step, const Vector& input, int output_width) {
    const int source = link_of_input(input);
    if (!std::exchange(follows_matmul_, false))
      throw Declined("two mixers have no projection between them");
    const int link = begin_link(output_width);
    step.input = floats_of(source, link);
    return link;
  }

  void add(const AttentionStep& attention) {
    const int kv_end = attention.shares_cache
                           ? attention.columns.first_key
                           : attention.column(HeadRole::kValue, attention.kv_heads);
    const int input_width =
        std::max(kv_end, attention.gate_column(attention.heads - 1) + attention.head_size);
    ResidentStep step{.kind = StepKind::kAttention};
    const int link = begin_mixer(step, {attention.input, attention.input_pitch, input_width},
                                 attention.heads * attention.head_size);

    widest_head_ = std::max(widest_head_, attention.head_size);
    // The largest GQA groups that fit, since each reads its KV head's whole cache.
    const int width = head_width(attention.head_size);
    int most_heads = kGqaHeads;
    while (most_heads > 1 &&
           round_up(attention_partial_bytes(width, most_heads), 128) > scratch_bytes_)
      --most_heads;
    const auto whole = grouping_of(attention, most_heads);
    // A warp finishes 64 dimensions at a time.
    const auto narrow = grouping_of(attention, std::min(whole.heads, kConsumerWarps * 64 / width));
    step.attention = {.step = attention, .kv_input = step.input, .whole = whole, .narrow = narrow};
    if (attention.shares_cache) {
      take_keys_from(cache_owners_.at(attention.cache.pages), step.attention, link);
    } else if (shared_caches_.contains(attention.cache.pages)) {
      cache_owners_[attention.cache.pages] = {attention, step.input.link};
    }
    step.scratch_bytes = attention_partial_bytes(width, whole.heads);
    const int partials = attention.heads * whole.most_splits;
    step.attention.partials = new_slot(link, partials * width / kPacketFloats);
    links_[link].in_whole_blocks = attention.head_size % kBlockColumns == 0;
    reserve_mixer_blocks(links_[step.input.link], narrow.count);
    append(link, step, narrow.count);
    end_link(link, attention.output, attention.output_pitch);
  }

  /// No fence orders the owner's stores to the cache, so a reader makes the batch's keys again.
  void take_keys_from(const CacheOwner& owner, ResidentAttention& reader, int link) {
    reader.kv_input = floats_of(owner.input, link);
    reader.step.columns.first_key = owner.step.columns.first_key;
    reader.step.columns.first_value = owner.step.columns.first_value;
    for (const HeadRole role : {HeadRole::kKey, HeadRole::kValue}) {
      const auto index = static_cast<std::size_t>(role);
      reader.step.norm_weights[index] = owner.step.norm_weights[index];
      reader.step.norm_epsilons[index] = owner.step.norm_epsilons[index];
    }
  }

  [[nodiscard]] GqaGrouping grouping_of(const AttentionStep& step, int most_heads) const {
    const int group = step.heads / step.kv_heads;
    const int of_group = ceil_div(group, most_heads);
    const int count = step.kv_heads * of_group;
    return {ceil_div(group, of_group), count, std::clamp(blocks_ / count, 1, useful_splits(step))};
  }

  void add(const ResidentDeltaNet& net) {
    const DeltaNetStep& bound = net.step;
    const int output_width = bound.value_heads * net.head_size;
    const int input_width = bound.first_z + output_width + (2 * bound.value_heads);
    ResidentStep step{.kind = StepKind::kDeltaNet,
                      .scratch_bytes = sizeof(ResidentDeltaMemory<128>)};
    step.net = net;
    const int link = begin_mixer(step, {bound.input, bound.input_pitch, input_width}, output_width);
    reserve_mixer_blocks(links_[step.input.link], bound.value_heads);
    append(link, step, bound.value_heads);
    end_link(link, bound.output, bound.output_pitch);
  }

  int blocks_;
  int scratch_bytes_;
  std::set<const std::byte*> shared_caches_;
  std::map<const std::byte*, CacheOwner> cache_owners_;  // by the pages of a shared cache
  std::vector<ResidentStep> steps_;
  std::vector<int> tasks_;  // each step's task count, for one row
  std::vector<Link> links_;
  std::map<const float*, Content> contents_;  // what each model buffer holds
  SlotAllocator allocator_;
  const float* last_output_ = nullptr;
  const void* expert_input_ = nullptr;  // null outside an expert layer
  int depth_ = 0;
  int widest_head_ = 0;
  bool follows_matmul_ = true;
  int next_block_ = 0;
};

}  // namespace

ResidentProgram write_program(std::span<const BoundStep> body, std::span<const BoundStep> head,
                              int blocks, int scratch_bytes) {
  std::set<const std::byte*> shared_caches;
  for (const std::span steps : {body, head}) {
    for (const BoundStep& step : steps) {
      const auto* attention = std::get_if<AttentionStep>(&step);
      if (attention != nullptr && attention->shares_cache)
        shared_caches.insert(attention->cache.pages);
    }
  }
  ProgramWriter writer(blocks, scratch_bytes, std::move(shared_caches));
  if (body.empty()) throw Declined("the model has no layers");
  writer.add_all(body);
  const int body_steps = writer.step_count();
  writer.add_all(head);
  return writer.finish(body_steps);
}

}  // namespace thinbit::cuda
