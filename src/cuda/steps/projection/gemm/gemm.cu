// GEMM: a matrix times many tokens, from the same packed weights as the GEMV.
//
// A block multiplies some strips by one tile of tokens, while producer warps keep a ring of both
// filled. With few tokens the strips alone would not fill the card, so their columns are split too:
// among a block's warps, and then among blocks (split-K), of which the last to finish adds up all.
// As a grouped GEMM, each tile of tokens has an expert's matrix of its own.
#include "cuda/steps/projection/gemm/gemm_epilogue.cuh"
#include "cuda/steps/projection/gemm/gemm_products.cuh"

namespace thinbit::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

constexpr int kProducers = gemm_producers(kBulkCopies);

/// This block's share of the work.
struct Share {
  __device__ explicit Share(const GemmParams& p)
      : token_tile(static_cast<int>(p.expert_tiles != nullptr ? blockIdx.y : blockIdx.x)),
        first_strip(static_cast<int>(p.expert_tiles != nullptr ? blockIdx.x : blockIdx.y) *
                    p.schedule.strips),
        first_pair(static_cast<int>(blockIdx.z * p.strip_pairs / gridDim.z)),
        pairs(static_cast<int>((blockIdx.z + 1) * p.strip_pairs / gridDim.z) - first_pair) {}

  /// A plain GEMM's tiles all have the one matrix, and end with the tokens.
  template <int kTokens>
  [[nodiscard]] __device__ ExpertTile tokens(const GemmParams& p) const {
    if (p.expert_tiles != nullptr) return p.expert_tiles[token_tile];
    return {0, token_tile * kTokens, p.tokens - token_tile * kTokens};
  }

  int token_tile;
  int first_strip;
  int first_pair;
  int pairs;
};

/// The producers take the strips in turn, and equal shares of the input.
template <int kInputBytes, int kPairBytes>
__device__ __forceinline__ void produce(const GemmParams& p, StageRing ring,
                                        const std::byte* matrix, int producer) {
  const Share share(p);
  const auto at = [&](const std::byte* tiles, std::ptrdiff_t row, int bytes) {
    return tiles + (row * p.strip_pairs + share.first_pair) * bytes;
  };
  const std::uint64_t weight_policy =
      cache_policy(/*read_once=*/gridDim.x == 1 && p.expert_tiles == nullptr);
  const std::uint64_t input_policy = cache_policy(/*read_once=*/false);
  const int parts = p.schedule.parts;
  const int strips = min(p.schedule.strips, p.strips - share.first_strip);
  const std::byte* weights = at(matrix, share.first_strip + producer, kPairBytes);
  const std::byte* input = at(p.input_tiles, share.token_tile, kInputBytes);
  const auto copy_weights = [&](const Stage& stage, int first) {
    const int pairs = min(parts, share.pairs - first);
    stage.expect(pairs * (kInputBytes + strips * kPairBytes));
    stage.copy(parts * (kInputBytes + producer * kPairBytes), weights + first * kPairBytes,
               pairs * kPairBytes, weight_policy, ceil_div(strips - producer, kProducers),
               kProducers * p.strip_pairs * kPairBytes, kProducers * parts * kPairBytes);
  };

  const int early = p.schedule.early_stages * parts;
  StageRing ahead = ring;
#pragma unroll 1
  for (int first = 0; first < min(early, share.pairs); first += parts)
    copy_weights(ahead.reserve(), first);
  pdl_wait();
#pragma unroll 1
  for (int first = 0; first < share.pairs; first += parts) {
    const Stage stage = ring.reserve();
    if (first >= early) copy_weights(stage, first);
    const int bytes = min(parts, share.pairs - first) * (kInputBytes / kProducers);
    stage.copy(producer * bytes, input + first * kInputBytes + producer * bytes, bytes,
               input_policy);
    stage.commit();
  }
  StageRing::finish_producing();
}

template <Layout L, int kTokens>
__device__ __forceinline__ void gemm(const GemmParams& p) {
  extern __shared__ __align__(1024) std::byte shared[];
  constexpr bool kWgmma = gemm_uses_wgmma(kTokens, kHasWgmma);
  constexpr InputKind kKind = gemm_input_kind(L, kWgmma);
  constexpr int kInputBytes = kTokens * tile_token_bytes(kKind);
  constexpr int kPairBytes = TileFormat(L).pair_bytes();
  const GemmSchedule& schedule = p.schedule;
  const int warp = warp_index();
  pdl_launch_dependents();
  if (p.expert_tiles != nullptr) pdl_wait();  // for the routing
  const Share share(p);
  if (share.tokens<kTokens>(p).count == 0) return;
  const std::ptrdiff_t matrix_at = p.expert_places.offset(
      share.tokens<kTokens>(p).expert, std::ptrdiff_t{p.strips} * p.strip_pairs * kPairBytes);
  if (matrix_at < 0) return;
  StageRing ring(reinterpret_cast<GemmMemory*>(shared + schedule.memory_at)->barriers, shared,
                 schedule.stages, schedule.stage_bytes);
  ring.initialize(schedule.warps(), kProducers);
  if (const int producer = warp - schedule.warps(); producer >= 0) {
    if constexpr (kTokens == kGemmWideTokens) shrink_registers<56>();
    if (producer < kProducers)
      produce<kInputBytes, kPairBytes>(p, ring, p.tiles + matrix_at, producer);
    return;
  }
  if constexpr (kTokens == kGemmWideTokens) grow_registers<224>();

  // A warp past the last strip multiplies stale memory, since wgmma needs all four, and stores
  // nothing.
  const int part = uniform(warp / schedule.strips);
  const int own_strip = warp - part * schedule.strips;
  const WarpShare own{
      .input_at = part * kInputBytes,
      .pair_at = schedule.parts * kInputBytes + (own_strip * schedule.parts + part) * kPairBytes,
      .stages = uniform(ceil_div(share.pairs - part, schedule.parts))};
  float weight_factor = 1 / p.fp16_prescale;
  if constexpr (kKind != InputKind::kHalf) weight_factor = IntegerTile<L>::kSignedFactor;
  load_codebook<L>(schedule.warps() * kWarpLanes);
  pdl_wait();
  const GemmEpilogue<kTokens> epilogue(p, shared, own_strip, part);
  epilogue.template load_factors<kKind>(share.token_tile, weight_factor);

  StripSums<kTokens> sums = {};
  if constexpr (kWgmma) {
    multiply_wgmma<L, kTokens>(sums, ring, own, p.fp16_prescale);
  } else {
    multiply_mma<L, kTokens>(sums, ring, own, p.fp16_prescale);
  }
  epilogue.spill(sums);
  if (epilogue.reduce()) epilogue.store(share.tokens<kTokens>(p), share.first_strip);
}

}  // namespace

#define THINBIT_GEMM_KERNEL(tokens, name)                                         \
  extern "C" __global__ void __launch_bounds__(                                   \
      gemm_threads(gemm_most_warps(tokens, kBulkCopies), tokens, kBulkCopies), 1) \
      gemm_##tokens##_##name(const __grid_constant__ GemmParams p) {              \
    gemm<layouts::name, tokens>(p);                                               \
  }
#define THINBIT_GEMM_KERNELS(name, ...) \
  THINBIT_GEMM_KERNEL(8, name)          \
  THINBIT_GEMM_KERNEL(16, name) THINBIT_GEMM_KERNEL(32, name) THINBIT_GEMM_KERNEL(64, name)
THINBIT_GPU_LAYOUTS(THINBIT_GEMM_KERNELS)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define THINBIT_WIDE_GEMM_KERNEL(name, ...) THINBIT_GEMM_KERNEL(128, name)
THINBIT_GPU_LAYOUTS(THINBIT_WIDE_GEMM_KERNEL)
#endif

}  // namespace thinbit::cuda
