// One token of a gated delta net, in place: convolution, norms, recurrence and gated output.
//
// A block holds a head's matrix in registers, a band of its rows to a team, and loads it while the
// projection is still running. S^T k and S^T q are both taken from the old matrix, in one
// reduction; the output adds the update's share afterwards.
#include "cuda/kernels/delta_head.cuh"

namespace thinbit::cuda {
namespace {

/// One channel of the causal convolution. Making it moves the history on.
template <int kSize>
class Convolution {
 public:
  __device__ Convolution(const DeltaHead<kSize>& head, int channel, bool has_past)
      : head_(head), channel_(channel) {
    if (!exists()) return;
    float past[kDeltaHistory];
#pragma unroll
    for (int i = 0; i < kDeltaHistory; ++i) {
      past[i] = has_past ? *head.history(i, channel) : 0;
      from_past_ += past[i] * *head.tap(i, channel);
    }
    last_tap_ = *head.tap(kDeltaHistory, channel);
#pragma unroll
    for (int i = 1; i < kDeltaHistory; ++i) *head.history(i - 1, channel) = past[i];
  }

  [[nodiscard]] __device__ float load(int row) const {
    return exists() ? *head_.input(row, channel_) : 0;
  }

  __device__ void apply(float input, float* convolved) const {
    if (!exists()) return;
    *head_.history(kDeltaHistory - 1, channel_) = input;
    convolved[channel_] = silu(fmaf(input, last_tap_, from_past_));
  }

 private:
  [[nodiscard]] __device__ bool exists() const { return channel_ < 3 * kSize; }

  const DeltaHead<kSize>& head_;
  int channel_;
  float from_past_ = 0;
  float last_tap_ = 0;
};

template <int kSize>
__device__ __forceinline__ void decode(const DeltaDecodeParams& p) {
  constexpr int kBand = kSize / kDeltaTeams;
  __shared__ __align__(16) float convolved[3 * kSize];
  __shared__ float4 by_key[kDeltaTeams][kSize / 4];
  __shared__ float4 by_query[kDeltaTeams][kSize / 4];
  const float* query = convolved;
  const float* key = convolved + kSize;

  const int row_index = p.first_row + static_cast<int>(blockIdx.y);
  const Row row = p.step.sequences.rows[row_index];
  if (!p.step.sequences.admit(row)) return wait_for_predecessor();
  const DeltaHead<kSize> head(p.step, row.sequence);
  const int first_key = head.team() * kBand;
  const int four = head.first_of_four();

  float4 band[kBand];
#pragma unroll
  for (int i = 0; i < kBand; ++i) {
    band[i] = row.position > 0 ? load_as<float4>(head.matrix(first_key + i) + four) : float4{};
  }
  const int thread = static_cast<int>(threadIdx.x);
  const Convolution<kSize> first(head, thread, row.position > 0);
  const Convolution<kSize> second(head, thread + delta_threads(kSize), row.position > 0);

  wait_for_predecessor();
  start_successor();
  const float2 inputs{first.load(row_index), second.load(row_index)};
  const auto [alpha, beta] = head.alpha_and_beta(row_index);
  const float4 z = head.z(row_index);
  first.apply(inputs.x, convolved);
  second.apply(inputs.y, convolved);
  __syncthreads();

  float4 recalled{};
  float4 answer{};
#pragma unroll
  for (int i = 0; i < kBand; ++i) {
    recalled = recalled + band[i] * key[first_key + i];
    answer = answer + band[i] * query[first_key + i];
  }
  by_key[head.team()][four / 4] = recalled;
  by_query[head.team()][four / 4] = answer;
  const auto own_query = load_as<float4>(query + four);
  const auto own_key = load_as<float4>(key + four);
  const float query_factor = head.inverse_length(own_query);
  const float key_factor = head.inverse_length(own_key);
  const float overlap = head.team_sum(dot(own_query, own_key));
  const float decay = fast_exp2(head.log_decay(alpha));
  __syncthreads();

  const auto total = [&](const float4(&parts)[kDeltaTeams][kSize / 4]) {
    float4 sum = parts[0][four / 4];
#pragma unroll
    for (int team = 1; team < kDeltaTeams; ++team) sum = sum + parts[team][four / 4];
    return sum * decay;
  };
  const auto value = load_as<float4>(convolved + 2 * kSize + four);
  const float4 update = (value - total(by_key) * key_factor) * (sigmoid(beta) * key_factor);
  if (threadIdx.x < kWarpLanes) {
    const float4 output = head.finish((total(by_query) + update * overlap) * query_factor, z);
    if (head.team() == 0) head.output(row_index) = output;
  }
#pragma unroll
  for (int i = 0; i < kBand; ++i) {
    *reinterpret_cast<float4*>(head.matrix(first_key + i) + four) =
        band[i] * decay + update * key[first_key + i];
  }
}

}  // namespace

// With 112 registers a block fits beside a single-token GEMV, or beside another of its own.
#define THINBIT_DELTA_DECODE_KERNEL(size)                                \
  extern "C" __global__ void __maxnreg__(112)                            \
      delta_decode_##size(const __grid_constant__ DeltaDecodeParams p) { \
    decode<size>(p);                                                     \
  }
THINBIT_DELTA_DECODE_KERNEL(32)
THINBIT_DELTA_DECODE_KERNEL(64)
THINBIT_DELTA_DECODE_KERNEL(128)

}  // namespace thinbit::cuda
