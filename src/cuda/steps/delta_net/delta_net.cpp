#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cuda/steps/delta_net/delta_net_params.h"
#include "cuda/steps/operation.h"
#include "cuda/steps/row_runs.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

int prefill_shared_bytes(std::size_t head_size) {
  if (head_size == 32) return sizeof(DeltaChunkMemory<32>);
  if (head_size == 64) return sizeof(DeltaChunkMemory<64>);
  if (head_size == 128) return sizeof(DeltaChunkMemory<128>);
  fail("the GPU runs delta-net heads of size 32, 64 or 128, not {}: use --device cpu", head_size);
}

std::vector<DeltaHeadInfo> head_infos(const GatedDeltaNet& net) {
  const auto start_of = [&](std::size_t head) { return static_cast<int>(head * net.head_size); };
  std::vector<DeltaHeadInfo> infos;
  infos.reserve(net.value_heads);
  for (std::size_t head = 0; head < net.value_heads; ++head) {
    const std::size_t key_head = net.key_head(head);
    infos.push_back({.channels = {start_of(key_head), start_of(net.key_heads + key_head),
                                  start_of((2 * net.key_heads) + head)},
                     .first_output = start_of(net.output_head(head)),
                     .decay_rate = net.decay_rates[head],
                     .alpha_bias = net.alpha_bias[head]});
  }
  return infos;
}

/// As DeltaNetStep::taps.
std::vector<float> head_taps(const GatedDeltaNet& net, std::span<const DeltaHeadInfo> heads) {
  std::vector<float> taps;
  for (const DeltaHeadInfo& head : heads) {
    taps.resize(taps.size() + ((kDeltaKernelSize - net.kernel_size) * 3 * net.head_size));
    for (std::size_t tap = 0; tap < net.kernel_size; ++tap) {
      for (const std::size_t first : head.channels) {
        for (std::size_t channel = first; channel < first + net.head_size; ++channel) {
          taps.push_back(net.convolution[(channel * net.kernel_size) + tap]);
        }
      }
    }
  }
  return taps;
}

std::size_t sequence_floats(const GatedDeltaNet& net) {
  return net.value_heads * delta_state_floats(static_cast<int>(net.head_size));
}

std::size_t log_pitch(const GatedDeltaNet& net) {
  return round_up<std::size_t>(net.input_width(), 4);
}

class DeltaNetOperation final : public Operation {
 public:
  DeltaNetOperation(Workspace& workspace, const GatedDeltaNet& net)
      : gpu_(workspace.gpu),
        net_(net),
        prefill_shared_bytes_(prefill_shared_bytes(net.head_size)),
        heads_(head_infos(net)) {
    const auto& [input, key_heads, value_heads, head_size, head_order, groups_output, kernel_size,
                 convolution, decay_rates, alpha_bias, l2_epsilon, output_norm, cache, output] =
        net;
    if (kernel_size > kDeltaKernelSize) {
      fail("the GPU runs convolutions of up to {} taps, not {}: use --device cpu", kDeltaKernelSize,
           kernel_size);
    }
    const std::string size = std::to_string(head_size);
    decode_ = gpu_.modules.kernel<DeltaDecodeParams>("delta_decode_" + size);
    check_ = gpu_.modules.kernel<DeltaDecodeParams>("delta_check_" + size);
    prefill_ = gpu_.modules.kernel<DeltaPrefillParams>("delta_prefill_" + size);
    device_heads_ = gpu_.copy_of<DeltaHeadInfo>(heads_, "a delta net's constants");
    taps_ = gpu_.copy_of<float>(head_taps(net, heads_), "a convolution");
    norm_weight_ = gpu_.copy_of<float>(output_norm.weight, "a norm");
    states_ = gpu_.device.take<float>(state_bytes(net, workspace.capacity) / sizeof(float),
                                      "a layer's recurrent state");
    first_saved_ = workspace.state_offsets.at(cache);
    draft_log_ = gpu_.device.take<float>(draft_log_bytes(net, workspace.capacity) / sizeof(float),
                                         "a layer's drafts");

    step_ = {.sequences = workspace.sequences,
             .heads = device_heads_.get(),
             .taps = taps_.get(),
             .output_norm_weight = norm_weight_.get(),
             .states = states_.get(),
             .input = workspace.buffers[input].row(0),
             .output = workspace.buffers[output].row(0),
             .draft_log = draft_log_.get(),
             .most_drafts = static_cast<int>(workspace.capacity.drafts),
             .log_pitch = static_cast<int>(log_pitch(net)),
             .value_heads = static_cast<int>(value_heads),
             .input_pitch = workspace.buffers[input].pitch,
             .output_pitch = workspace.buffers[output].pitch,
             .first_z = static_cast<int>(net.channels()),
             .l2_epsilon = l2_epsilon,
             .output_epsilon = output_norm.epsilon};
    workspace.delta_nets.push_back({step_, static_cast<int>(head_size)});
  }

  void enqueue(const Pass& pass) const override {
    if (pass.verifies_drafts) {
      return gpu_.stream.launch(check_, grid("delta net", pass.size(), 0), {.step = step_});
    }
    launch_by_runs(
        pass.rows, /*shortest=*/2,
        [&](std::span<const RowRun> runs) {
          DeltaPrefillParams params{.step = step_};
          std::ranges::copy(runs, std::begin(params.runs));
          const int count = static_cast<int>(runs.size());
          gpu_.stream.launch(prefill_, grid("delta net (chunks)", count, prefill_shared_bytes_),
                             params);
        },
        [&](RowRun rows) {
          gpu_.stream.launch(decode_, grid("delta net", rows.count, 0),
                             {.step = step_, .first_row = rows.first});
        });
  }

  [[nodiscard]] std::optional<BoundStep> bound_step() const override {
    return ResidentDeltaNet{step_, static_cast<int>(net_.head_size)};
  }

  void copy_state(std::size_t from, std::size_t to) override {
    const std::size_t floats = sequence_floats(net_);
    gpu_.stream.copy(states_.get() + (to * floats), states_.get() + (from * floats),
                     floats * sizeof(float));
  }

  void save_state(std::size_t sequence, std::span<std::byte> saved) override {
    std::vector<float> own(sequence_floats(net_));
    gpu_.stream.download(std::span(own), states_.get() + (sequence * own.size()));
    match_layouts([&](std::size_t own_at, std::size_t saved_byte, std::size_t bytes) {
      std::memcpy(&saved[saved_byte], &own[own_at], bytes);
    });
  }

  void restore_state(std::size_t sequence, std::span<const std::byte> saved) override {
    std::vector<float> own(sequence_floats(net_));
    match_layouts([&](std::size_t own_at, std::size_t saved_byte, std::size_t bytes) {
      std::memcpy(&own[own_at], &saved[saved_byte], bytes);
    });
    gpu_.stream.upload(states_.get() + (sequence * own.size()), own);
  }

 private:
  [[nodiscard]] Launch grid(std::string_view label, int sequences, int shared_bytes) const {
    return {.label = label,
            .blocks = {static_cast<int>(net_.value_heads), sequences},
            .threads = delta_threads(static_cast<int>(net_.head_size)),
            .shared_bytes = shared_bytes,
            .bytes_read = 2 * sizeof(float) * sequences * net_.state_floats()};
  }

  /// Calls copy(float of the device's state, byte of a saved one, bytes) for every piece.
  template <class Copy>
  void match_layouts(Copy copy) const {
    const std::size_t size = net_.head_size;
    std::size_t own_at = 0;
    const auto next = [&](std::size_t saved_at, std::size_t count) {
      copy(own_at, (first_saved_ + saved_at) * sizeof(float), count * sizeof(float));
      own_at += count;
    };
    for (std::size_t head = 0; head < heads_.size(); ++head) {
      next(head * size * size, size * size);
      own_at += (kDeltaKernelSize - net_.kernel_size) * 3 * size;
      for (std::size_t past = 0; past + 1 < net_.kernel_size; ++past) {
        for (const std::size_t first : heads_[head].channels) {
          next(net_.matrix_floats() + (past * net_.channels()) + first, size);
        }
      }
    }
  }

  Gpu& gpu_;
  GatedDeltaNet net_;
  int prefill_shared_bytes_;
  std::vector<DeltaHeadInfo> heads_;
  Kernel<DeltaDecodeParams> decode_;
  Kernel<DeltaDecodeParams> check_;
  Kernel<DeltaPrefillParams> prefill_;
  Buffer<DeltaHeadInfo> device_heads_;
  Buffer<float> taps_;
  Buffer<float> norm_weight_;
  Buffer<float> states_;
  std::size_t first_saved_;  // the floats before this step's in a saved state
  Buffer<float> draft_log_;
  DeltaNetStep step_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const GatedDeltaNet& net) {
  return std::make_unique<DeltaNetOperation>(workspace, net);
}

std::size_t state_bytes(const GatedDeltaNet& net, const Capacity& capacity) {
  return (capacity.sequences + capacity.snapshots) * sequence_floats(net) * sizeof(float);
}

std::size_t draft_log_bytes(const GatedDeltaNet& net, const Capacity& capacity) {
  return capacity.sequences * capacity.drafts * log_pitch(net) * sizeof(float);
}

}  // namespace thinbit::cuda
