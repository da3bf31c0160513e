// The engine's decode attention, between kernels that gather its input and narrow its output.
#include <cmath>
#include <utility>

#include "api/boundary.h"
#include "api/kernels/gpu.h"
#include "api/kernels/tensor_view.h"
#include "cuda/steps/attention/decode_attention_plan.h"

namespace thinbit::api {
namespace {

static_assert(THINBIT_PAGE_POSITIONS == cuda::kPagePositions);

constexpr std::int64_t kMaxSequences = 65'535;
constexpr std::int64_t kMaxHeads = 4096;
constexpr std::int64_t kMaxEntries = kMaxTokens / THINBIT_PAGE_POSITIONS;

/// The shapes of a call, and the places of the parts of its scratch memory.
struct Problem {
  explicit Problem(const thinbit_attention_arguments& arguments)
      : queries(arguments.queries, "queries"), cache(arguments.cache, "cache") {
    queries.need_rank(3, "[sequence][head][dimension]");
    cache.need_rank(5, "[page][KV head][key, value][position][width]");
    need_range(queries.extent(0), 0, kMaxSequences, "the number of sequences");
    need_range(queries.extent(1), 1, kMaxHeads, "the number of heads");
    need_range(queries.extent(2), 2, cuda::kMaxWarpWidth, "the head size");
    sequences = static_cast<int>(queries.extent(0));
    heads = static_cast<int>(queries.extent(1));
    head_size = static_cast<int>(queries.extent(2));
    kv_heads = static_cast<int>(cache.extent(1));
    if (head_size % 2 != 0) refuse("the head size is {}, and must be even", head_size);
    if (kv_heads == 0 || heads % kv_heads != 0) {
      refuse("{} heads cannot share the cache's {} KV heads equally", heads, kv_heads);
    }
    cache.need_shape({cache.extent(0), kv_heads, 2, THINBIT_PAGE_POSITIONS, width()});

    const auto place = [this](std::size_t bytes) {
      return std::exchange(scratch_bytes, scratch_bytes + round_up<std::size_t>(bytes, 16));
    };
    arrivals_at = place(sizeof(unsigned) * cuda::kMaxSplitBlocks);
    partials_at = place(cuda::split_partial_bytes(width()));
    rows_at = place(sizeof(Row) * sequences);
    input_at = place(sizeof(float) * sequences * input_pitch());
    output_at = place(sizeof(float) * sequences * output_pitch());
  }

  [[nodiscard]] int width() const { return cuda::head_width(head_size); }
  [[nodiscard]] int input_pitch() const { return (heads + (2 * kv_heads)) * head_size; }
  [[nodiscard]] int output_pitch() const { return heads * head_size; }

  /// `count` heads for each sequence.
  [[nodiscard]] cuda::StridedHeads heads_of(const TensorView& tensor, int count) const {
    tensor.need_shape({sequences, count, head_size});
    tensor.need_contiguous(-1);
    return {tensor.data(), tensor.stride(0), tensor.stride(1), count, tensor.float_type()};
  }

  TensorView queries;
  TensorView cache;
  int sequences = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::size_t arrivals_at = 0;
  std::size_t partials_at = 0;
  std::size_t rows_at = 0;
  std::size_t input_at = 0;
  std::size_t output_at = 0;  ///< floats, before they are narrowed
  std::size_t scratch_bytes = 0;
};

const std::int32_t* integers_of(const TensorView& tensor) {
  tensor.need_dtype(THINBIT_I32);
  tensor.need_contiguous();
  return static_cast<const std::int32_t*>(tensor.data());
}

cuda::StageAttentionParams staging_of(const thinbit_attention_arguments& arguments,
                                      const Problem& problem, std::byte* scratch) {
  const TensorView table(arguments.page_table, "page_table");
  table.need_rank(2, "[sequence][entry]");
  table.need_shape({problem.sequences, table.extent(1)});
  need_range(table.extent(1), 1, kMaxEntries, "the number of entries in a page table");
  const TensorView positions(arguments.positions, "positions");
  positions.need_shape({problem.sequences});
  if (arguments.fault != nullptr) need_aligned(arguments.fault, sizeof(std::int32_t), "fault");

  cuda::StageAttentionParams params{
      .parts = {problem.heads_of(problem.queries, problem.heads)},
      .positions = integers_of(positions),
      .sequences = {.rows = reinterpret_cast<Row*>(scratch + problem.rows_at),
                    .pages = integers_of(table),
                    .fault = arguments.fault,
                    .sequences = problem.sequences,
                    .context = static_cast<int>(table.extent(1)) * THINBIT_PAGE_POSITIONS,
                    .page_count = static_cast<int>(problem.cache.extent(0))},
      .input = reinterpret_cast<float*>(scratch + problem.input_at),
      .output = reinterpret_cast<float*>(scratch + problem.output_at),
      .arrivals = reinterpret_cast<unsigned*>(scratch + problem.arrivals_at),
      .arrival_count = cuda::kMaxSplitBlocks,
      .input_pitch = problem.input_pitch(),
      .head_size = problem.head_size};
  if (arguments.keys != nullptr || arguments.values != nullptr) {
    params.parts[1] = problem.heads_of({arguments.keys, "keys"}, problem.kv_heads);
    params.parts[2] = problem.heads_of({arguments.values, "values"}, problem.kv_heads);
  }
  return params;
}

void attend(const SharedGpu& gpu, const thinbit_attention_arguments& arguments, void* memory,
            std::size_t memory_bytes, CUstream raw_stream) {
  const Problem problem(arguments);
  std::byte* scratch = need_memory(memory, memory_bytes, problem.scratch_bytes, 16, "scratch");
  cuda::StageAttentionParams staging = staging_of(arguments, problem, scratch);
  const auto scale = static_cast<float>(arguments.scale);
  if (!std::isfinite(scale)) refuse("the scale is {}", arguments.scale);
  problem.cache.need_dtype(THINBIT_F16);
  problem.cache.need_contiguous();
  need_aligned(problem.cache.data(), 16, "cache");
  const TensorView output(arguments.output, "output");
  output.need_shape(problem.queries.shape());
  output.need_contiguous();
  void* const results = output.data();
  const cuda::ValueType output_type = output.float_type();
  if (output_type == cuda::ValueType::kFloat) staging.output = static_cast<float*>(results);
  if (problem.sequences == 0) return;

  BorrowedStream stream(gpu, raw_stream);
  stream.continue_chain();
  stream.launch(
      gpu.stage_attention,
      {.label = "stage_attention",
       .blocks = {problem.sequences, ceil_div(problem.input_pitch(), cuda::kStagingThreads)},
       .threads = cuda::kStagingThreads},
      staging);
  stream.begin_chain();  // attention reads its rows before it waits
  const cuda::AttentionStep step{
      .sequences = staging.sequences,
      .cache = {static_cast<std::byte*>(problem.cache.data())},
      .input = staging.input,
      .output = staging.output,
      .columns = cuda::HeadColumns::plain(problem.heads, problem.kv_heads, problem.head_size),
      .input_pitch = problem.input_pitch(),
      .output_pitch = problem.output_pitch(),
      .heads = problem.heads,
      .kv_heads = problem.kv_heads,
      .head_size = problem.head_size,
      .scale = scale};
  stream.launch(gpu.decode_attention[problem.width() / 128],
                cuda::plan_decode_attention(step, problem.sequences, stream.device()),
                {.step = step,
                 .partials = reinterpret_cast<float*>(scratch + problem.partials_at),
                 .arrivals = staging.arrivals,
                 .stores_kv = arguments.keys != nullptr});
  if (output_type == cuda::ValueType::kFloat) return;
  const std::int64_t count = output.count_before(output.rank());
  stream.launch(gpu.narrow,
                {.label = "narrow_floats",
                 .blocks = {static_cast<int>(ceil_div<std::int64_t>(count, cuda::kStagingThreads))},
                 .threads = cuda::kStagingThreads},
                {staging.output, static_cast<std::uint16_t*>(results), count, output_type});
}

thinbit_attention_arguments read_arguments(const thinbit_attention_arguments* arguments) {
  return read_options(&required(arguments, "arguments"), "thinbit_attention_arguments");
}

}  // namespace
}  // namespace thinbit::api

using namespace thinbit::api;

thinbit_status thinbit_attention_scratch_bytes(const thinbit_attention_arguments* arguments,
                                               size_t* bytes) {
  return guard(
      [&] { required(bytes, "bytes") = Problem(read_arguments(arguments)).scratch_bytes; });
}

thinbit_status thinbit_decode_attention(const thinbit_gpu* gpu,
                                        const thinbit_attention_arguments* arguments, void* scratch,
                                        size_t scratch_bytes, thinbit_cuda_stream stream) {
  return guard([&] {
    attend(*required(gpu, "gpu").shared, read_arguments(arguments), scratch, scratch_bytes, stream);
  });
}
