#pragma once

#include <memory>

#include "api/kernels/gpu.h"
#include "cuda/steps/projection/matmul.h"

// NOLINTNEXTLINE(readability-identifier-naming): the C API's name
struct thinbit_weight {
  /// Loads the kernels for a matrix of this shape.
  thinbit_weight(std::shared_ptr<thinbit::api::SharedGpu> shared,
                 const thinbit::cuda::PackedMatrix& shape)
      : gpu(std::move(shared)),
        gemv(*gpu, shape, /*rotated=*/false),
        gemm(*gpu, shape.layout),
        pool(gpu->context, thinbit::cuda::MemoryKind::kDevice, gpu->stream.get()) {}

  std::shared_ptr<thinbit::api::SharedGpu> gpu;
  thinbit::cuda::Gemv gemv;
  thinbit::cuda::Gemm gemm;
  thinbit::cuda::MemoryPool pool;           ///< its own, so that freeing returns the memory
  thinbit::cuda::Buffer<std::byte> memory;  ///< empty if that is the caller's
  thinbit::cuda::PackedMatrix matrix;
  const float* bias = nullptr;
};
