#pragma once

#include <array>
#include <string_view>

#include "cuda/steps/projection/gemm/gemm_plan.h"
#include "cuda/steps/projection/gemv/gemv_plan.h"
#include "cuda/steps/projection/input/input_tiler.h"
#include "cuda/steps/projection/precise/precise_params.h"

namespace thinbit::cuda {

/// output = epilogue(matrix * rotation(norm(input)) + bias)
struct Matmul {
  std::string_view label;
  PackedMatrix matrix;
  ProjectionInput input;
  ProjectionOutput output;
  int tokens;
  TileTarget tiled_output{};  ///< only for a GEMM
};

/// Launches matmuls of up to gemv_most_tokens() with matrices of one shape, or with their
/// leading strips.
class Gemv {
 public:
  /// Only an integer layout can be `rotated`, or take an input that is not kFloat.
  Gemv(Gpu& gpu, const PackedMatrix& shape, bool rotated);

  /// Only a rotated matmul can bring a `skinny` one along.
  void launch(const Matmul& matmul, MatmulScratch& scratch, const SkinnyGemv& skinny) const;

 private:
  InputTiler tiler_;
  Kernel<GemvParams> multiply_;
  int rows_;
  std::array<GemvPlan, kGemvMaxTokens> plans_;  // for all those rows, by tokens - 1
};

/// Launches matmuls of any number of tokens with matrices of one layout.
class Gemm {
 public:
  Gemm(Gpu& gpu, const Layout& layout);

  /// Only up to kGemmNarrowTokens with an integer layout can bring a `skinny` matmul along.
  void launch(const Matmul& matmul, MatmulScratch& scratch, const SkinnyGemv& skinny) const;
  void launch(const Matmul& matmul, const GemmPlan& plan, MatmulScratch& scratch,
              const SkinnyGemv& skinny) const;
  /// A grouped GEMM. The matrix is the first expert's, and the tokens are the batch's pairs.
  void launch_grouped(const Matmul& matmul, const ExpertBatch& batch, MatmulScratch& scratch,
                      std::size_t bytes_read) const;

 private:
  void launch(const Matmul& matmul, const ExpertBatch& batch, const GemmPlan& plan,
              MatmulScratch& scratch, std::size_t bytes_read, const SkinnyGemv& skinny) const;

  InputTiler tiler_;
  std::array<Kernel<GemmParams>, 5> multiply_;  // for tiles of 8 to 128 tokens
};

/// Launches matmuls of a float layout in float32.
class PreciseMatmul {
 public:
  explicit PreciseMatmul(Gpu& gpu)
      : gemv_(gpu.modules.kernel<PreciseParams>("precise_gemv")),
        gemm_(gpu.modules.kernel<PreciseParams>("precise_gemm")) {}

  void launch(const Matmul& matmul, Stream& stream) const;

 private:
  Kernel<PreciseParams> gemv_;
  Kernel<PreciseParams> gemm_;
};

}  // namespace thinbit::cuda
