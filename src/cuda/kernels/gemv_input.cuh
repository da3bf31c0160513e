#pragma once

#include <cstddef>

#include "cuda/kernels/gemv_params.h"
#include "cuda/kernels/projection_io.cuh"

// The GEMV's input transform. Every block norms and quantises the whole input for itself, into
// shared memory: that is quicker than the hand-off to a separate kernel.
namespace thinbit::cuda {

/// The transformed input in shared memory, as GemvSchedule lays it out.
template <Layout L, bool kSingle>
class GemvInput {
 public:
  static constexpr int kBlockUnits = kBlockColumns / L.activation_block();

  __device__ GemvInput(const GemvParams& params, std::byte* shared)
      : p_(params), shared_(shared), chunks_(ceil_div(params.input.columns, kChunkColumns)) {}

  [[nodiscard]] __device__ int tokens() const { return kSingle ? 1 : p_.tokens; }

  /// Called by every consumer warp, and followed by a barrier. It waits for the predecessor, as
  /// late as it can.
  __device__ void prepare(int warp) const {
    if (p_.input.gain != nullptr) {
      prepare_chunks<true, 2>(warp);
    } else if constexpr (L.is_integer()) {
      prepare_chunks<false, 4>(warp);
    }
    wait_for_predecessor();  // for the warps that had no chunk
  }

  /// The norm's 1 / rms. Called by a whole warp.
  [[nodiscard]] __device__ float norm_factor(int token) const {
    float sum = 0;
    for (int chunk = lane_index(); chunk < chunks_; chunk += kWarpLanes) {
      sum += squares()[token * chunks_ + chunk];
    }
    return inverse_rms(p_.input, lane_sum(sum));
  }

  /// This lane's B operand for a block of one token.
  [[nodiscard]] __device__ uint2& codes(int token, int block) const {
    return reinterpret_cast<uint2*>(shared_ + p_.schedule.codes_at +
                                    token * p_.schedule.code_pitch)[4 * block + lane_index() % 4];
  }

  /// (step, sum) of a unit of one token.
  [[nodiscard]] __device__ float2& unit(int token, int index) const {
    const int pitch = kSingle ? 1 : round_up(p_.tokens, 2);
    return reinterpret_cast<float2*>(shared_ + p_.schedule.units_at)[index * pitch + token];
  }

  /// For float layouts, which keep activations in floats and leave them in global memory.
  [[nodiscard]] __device__ BlockValues values(int token, int block) const {
    const BlockValues raw = load_input(token, block);
    return p_.input.gain != nullptr ? raw * load_gain(block) : raw;
  }

 private:
  /// Loads kBatch chunks before it uses any, so that their trips to L2 overlap.
  template <bool kNormed, int kBatch>
  __device__ void prepare_chunks(int warp) const {
    const int warps = p_.schedule.warps;
    const int items = tokens() * chunks_;
    for (int first = warp; first < items; first += kBatch * warps) {
      const auto for_batch = [&](auto work) {
#pragma unroll
        for (int slot = 0; slot < kBatch; ++slot) {
          const int item = first + slot * warps;
          const int token = kSingle ? 0 : item / chunks_;
          const int block = 8 * (item - token * chunks_) + lane_index() / 4;
          if (item < items) work(slot, item, token, block);
        }
      };
      BlockValues gains[kBatch];
      BlockValues inputs[kBatch];
      if constexpr (kNormed && L.is_integer()) {
        for_batch([&](int slot, int, int, int block) { gains[slot] = load_gain(block); });
      }
      wait_for_predecessor();
      for_batch(
          [&](int slot, int, int token, int block) { inputs[slot] = load_input(token, block); });
      for_batch([&](int slot, int item, int token, int block) {
        if constexpr (L.is_integer()) {
          store(token, block,
                quantize<kBlockUnits>(kNormed ? inputs[slot] * gains[slot] : inputs[slot]));
        }
        if constexpr (kNormed) {
          const float sum = lane_sum(sum_of_squares(inputs[slot]));
          if (lane_index() == 0) squares()[item] = sum;
        }
      });
    }
  }

  __device__ void store(int token, int block, const QuantizedBlock<kBlockUnits>& quantized) const {
    codes(token, block) = quantized.codes;
    if (const int quarter = lane_index() % 4; quarter < kBlockUnits) {
      unit(token, kBlockUnits * block + quarter) = quantized.unit_of_lane();
    }
  }

  [[nodiscard]] __device__ BlockValues load_input(int token, int block) const {
    return load_block<!L.is_integer()>(input_row(p_.input, token), block, p_.input.columns);
  }
  [[nodiscard]] __device__ BlockValues load_gain(int block) const {
    return load_block<!L.is_integer()>(p_.input.gain, block, p_.input.columns);
  }
  [[nodiscard]] __device__ float* squares() const {
    return reinterpret_cast<float*>(shared_ + p_.schedule.squares_at);
  }

  const GemvParams& p_;
  std::byte* shared_;
  int chunks_;
};

}  // namespace thinbit::cuda
