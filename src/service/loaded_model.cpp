#include "service/loaded_model.h"

#include <algorithm>
#include <utility>

#include "backend/memory_plan.h"
#include "backend/window_pool.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/os/machine.h"
#include "base/portable.h"
#include "base/stopwatch.h"
#include "engine/speculation/layer_drafter.h"
#include "formats/diagnostics.h"
#include "service/offload_plan.h"

namespace thinbit {
namespace {

using Use = DraftSources::Use;

constexpr std::size_t kGpuRows = 2048;
/// Each batch of a prompt takes the weights in host memory across the link once. That is hidden
/// behind so many rows of a dense model, but a mixture's tokens each use a small part of them.
constexpr std::size_t kLeastStreamedRows = 512;
constexpr std::size_t kStreamedRowsWithExperts = 4096;
/// RAM for the process itself, and for the file's pages on their way through.
constexpr std::size_t kHostMargin = std::size_t{1} << 30;
constexpr std::size_t kCpuRows = 64;
/// Each expert gets a small share of a batch, and needs about ten tokens to pay for its reading.
constexpr std::size_t kCpuRowsWithExperts = 512;
constexpr std::size_t kGpuSequences = 32;
constexpr std::size_t kCpuSequences = 8;
/// Nothing bounds the CPU's cache but this, and in time the prefix cache fills it.
constexpr std::size_t kCpuContext = 32'768;
/// A conversation resumes from the end of its system prompt, its last prompt or its last reply.
constexpr std::size_t kSnapshotsPerSequence = 3;
/// The least room that is worth starting with when replies have no limit.
constexpr std::size_t kLeastRoom = 256;
/// Roughly how many tokens of a prompt take as long as one of a reply.
constexpr double kGpuPromptSpeedUp = 40;

}  // namespace

LoadedModel::LoadedModel(const std::function<LocalModel()>& locate, Placement placement)
    : placement_(std::move(placement)),
      device_(std::async(std::launch::async, open_device, placement_.device)),
      local_(locate()),
      file_(local_.open()),
      summary_(file_.summary()),
      model_(build_model()),
      weight_bytes_(weight_bytes(model_)),
      state_bytes_(model_.state_bytes()) {
  if (placement_.drafts.locate_model) draft_model_.emplace(placement_.drafts.locate_model(), file_);
  if (placement_.images) open_projector();
}

void LoadedModel::open_projector() {
  if (!local_.locate_projector && (file_.gguf() || !has_projector(file_.folder()))) return;
  try {
    Projector read = read_projector(
        local_.locate_projector ? local_.locate_projector() : file_.folder(), *placement_.images);
    if (const std::size_t size = summary_.hyperparameters.hidden_size; read.output_size() != size) {
      fail("the projector is another model's: it makes vectors of {}, but this model takes {}",
           read.output_size(), size);
    }
    images_ = std::make_unique<ImageEncoder>(std::move(read), model_.sees_whole_images(),
                                             placement_.backend);
  } catch (const Error& error) {
    if (local_.needs_projector) throw;
    placement_.notice(fmt::format("warning: the model will take no images: {}", error.what()));
  }
}

Model LoadedModel::build_model() const {
  if (!summary_.hyperparameters.generates) {
    fail("{} is an embedding model, which generates no text: `thinbit serve` runs it",
         local_.path.string());
  }
  const DraftSources& drafts = placement_.drafts;
  if (drafts.layer == Use::kAlways) return file_.model_with_draft_layer();
  if (drafts.layer == Use::kAuto && !drafts.locate_model &&
      summary_.hyperparameters.has_draft_layer) {
    try {
      return file_.model_with_draft_layer();
    } catch (const Error& error) {
      placement_.notice(fmt::format("warning: the draft layer is not used: {}", error.what()));
    }
  }
  return file_.model();
}

bool LoadedModel::looks_up() const {
  return placement_.drafts.lookup != Use::kNever &&
         (has_named_drafts(model_) || backend_->invariant_rows() > 1);
}

bool LoadedModel::has_named_drafts(const Model& model) const {
  return placement_.drafts.lookup == Use::kAlways || model.draft_layer || draft_model_;
}

RequestBuilder LoadedModel::make_request_builder(RequestDefaults defaults) const {
  const SamplingDefaults declared = file_.sampling_defaults();
  defaults.sampling = defaults.sampling.over(declared.choices);
  for (const std::string& key : declared.unsupported) {
    placement_.notice(fmt::format(
        "warning: the model's sampling default {} is not supported, and is ignored", key));
  }
  Tokenizer tokenizer = file_.tokenizer();
  if (const std::optional<TokenId> closing = tokenizer.closing_token()) {
    fail(
        "the tokenizer ends every text with {} (add_eos_token), as an embedding model's does, so "
        "the model cannot continue one",
        printable(tokenizer.bytes(*closing)));
  }
  defaults.images = images_.get();
  return {std::move(tokenizer), std::move(defaults), &file_};
}

Engine LoadedModel::make_engine() const {
  Speculation speculation{.lookup = looks_up(), .adaptive = placement_.drafts.adaptive};
  const std::size_t exact_rows = backend_->invariant_rows();
  speculation.only_exact = !has_named_drafts(model_);
  if (speculation.only_exact || (!placement_.drafts.most_drafts && exact_rows > 1))
    speculation.exact_rows = exact_rows;
  if (model_.draft_layer) speculation.drafter = make_layer_drafter(*backend_, capacity_);
  if (draft_model_) {
    speculation.drafter = draft_model_->make_drafter();
    speculation.guessed_costs.step = static_cast<double>(draft_model_->weight_bytes().per_token()) /
                                     static_cast<double>(weight_bytes_.per_token());
    if (card()) speculation.guessed_costs.rows_per_step = kGpuPromptSpeedUp;
  }
  return make_engine(std::move(speculation));
}

Engine LoadedModel::make_engine(Speculation speculation) const {
  std::optional<StreamTurns> turns;
  if (card()) turns.emplace(capacity_.outputs, [watch = Stopwatch()] { return watch.seconds(); });
  return {*backend_,       capacity_, model_.vocabulary, state_bytes_, std::move(speculation),
          std::move(turns)};
}

std::size_t LoadedModel::memory_bytes() const {
  return backend_->memory_use().total() + (draft_model_ ? draft_model_->memory_use().total() : 0) +
         (encoder_on_gpu_ ? images_->model().backend().memory_use().total() : 0);
}

std::string LoadedModel::describe_images() const {
  const Projector& encoder = images_->projector();
  if (!encoder_on_gpu_) {
    return fmt::format("{} on the CPU, whose {} of weights load with the first one", encoder.name,
                       format_bytes(weight_bytes(encoder.model).total()));
  }
  const MemoryUse memory = images_->model().backend().memory_use();
  return fmt::format("{} on the GPU, with {} of weights and {} of scratch", encoder.name,
                     format_bytes(memory.weights), format_bytes(memory.scratch));
}

std::string LoadedModel::describe_drafts() const {
  if (capacity_.drafts == 0) return "";
  std::string text = model_.draft_layer ? "the draft layer" : "";
  if (draft_model_) {
    text = fmt::format("{} (which takes {} more)", draft_model_->name(),
                       format_bytes(draft_model_->memory_use().total()));
  }
  if (looks_up()) text += text.empty() ? "the context" : " and the context";
  return text;
}

double LoadedModel::bytes_per_token(std::size_t position, std::size_t count, std::size_t streams,
                                    std::optional<double> expert_bytes) const {
  return (static_cast<double>(weight_bytes_.dense) / static_cast<double>(streams)) +
         expert_bytes.value_or(static_cast<double>(weight_bytes_.used_experts)) +
         attended_kv_bytes(model_, placement_.kv_types, position, count) +
         static_cast<double>(state_bytes_);
}

std::optional<std::size_t> LoadedModel::spare_gpu_bytes() const {
  if (!card()) return std::nullopt;
  const GpuBudget budget{cuda::card_memory(*card()), placement_.max_vram};
  const std::size_t draft = draft_model_ ? draft_model_->weight_bytes().total() : 0;
  const std::size_t spare = budget.optional_bytes(weight_bytes_.total() + draft);
  // Experts that do not fit are cached in most of what the other weights leave.
  return spare > 0 ? spare : budget.optional_bytes(weight_bytes_.dense + draft) / 3;
}

/// Recurrent states and their snapshots get at most a third of the memory beside the weights, and
/// sliding windows half: each sequence has one in use and one cached.
std::size_t LoadedModel::default_sequences() const {
  const std::optional<std::size_t> spare = spare_gpu_bytes();
  const std::size_t most =
      std::min(spare ? kGpuSequences : kCpuSequences, placement_.batch_size.value_or(kUnlimited));
  const std::size_t states = state_bytes_ * (1 + kSnapshotsPerSequence);
  const std::size_t windows = 2 * cached_window_bytes(model_, placement_.kv_types);
  const std::size_t each = (3 * states) + (2 * windows);
  return spare && each > 0 ? std::clamp<std::size_t>(*spare / each, 1, most) : most;
}

std::size_t LoadedModel::cached_windows(const Needs& needs, std::size_t rows) const {
  const std::size_t windows = needs.cached_windows.value_or(
      default_cached_windows(model_, placement_.kv_types, needs.sequences));
  // The first chunk of a prompt holds the window that it resumes from, and later ones do not.
  if (needs.prompt_after_window <= rows) return windows;
  return std::max(windows, 1 + ceil_div(rows, cached_window_pages(model_.window()) * kPageTokens));
}

Needs LoadedModel::serving_needs(const ServingOptions& serving) const {
  Needs needs{.shared = true};
  if (serving.cache || !card()) {
    const std::size_t cache = serving.cache.value_or(kCpuContext);
    needs.context = std::min(cache, model_.trained_context);
    needs.pages = ceil_div(cache, kPageTokens);
  } else {
    needs.open_ended = true;
    needs.most_context = serving.most_context;
    needs.pages = ceil_div(serving.most_context, kPageTokens);
  }
  needs.sequences = needs.outputs =
      serving.sequences.value_or(std::min(default_sequences(), serving.most_sequences));
  needs.cached_windows = serving.snapshots;
  if (state_bytes_ > 0) {
    needs.snapshots = serving.snapshots.value_or((kSnapshotsPerSequence * needs.sequences) + 2);
  }
  return needs;
}

LoadedModel::Plan LoadedModel::plan(const Model& model, const Needs& needs, const Device& device,
                                    const MemoryUse& others) const {
  Plan plan;
  const auto notice = [&](std::string_view line) { plan.notices.emplace_back(line); };
  const auto with_room = [&](std::size_t room) {
    if (!needs.open_ended) return needs.context;
    return std::min({needs.context + room, model.trained_context, needs.most_context});
  };
  const std::size_t image_rows = images_ ? images_->whole_rows() + needs.sequences : 0;
  const std::size_t cpu_rows = has_experts() ? kCpuRowsWithExperts : kCpuRows;
  const std::size_t rows = placement_.batch_size.value_or(
      std::max({device.card ? kGpuRows : cpu_rows, needs.sequences, image_rows}));
  if (rows < needs.sequences) {
    fail("{} streams cannot decode together in batches of {}: raise -b", needs.sequences, rows);
  }
  Capacity wanted =
      full_capacity(needs.sequences, with_room(device.card ? kMaxContext : kComfortableRoom), rows);
  wanted.pages = std::min(wanted.pages, needs.pages);
  wanted.outputs = needs.outputs;
  wanted.least_rows = image_rows;
  wanted.snapshots = needs.snapshots;
  wanted.window = model.window();
  const std::size_t most_rows =
      device.card && has_experts() && !placement_.batch_size ? kStreamedRowsWithExperts : rows;
  wanted.cached_windows = std::max(cached_windows(needs, rows), cached_windows(needs, most_rows));
  wanted.kv_types = placement_.kv_types;
  const bool speculates = has_named_drafts(model);
  std::size_t drafts = placement_.drafts.most_drafts.value_or(kMaxDrafts);
  if (!speculates && device.card) drafts = std::min(drafts, cuda::kMostInvariantRows - 1);
  if (!speculates && placement_.drafts.lookup == Use::kNever) drafts = needs.drafts;
  if (drafts > 0) wanted = with_drafts(wanted, drafts);
  if (speculates && wanted.drafts == 0) {
    notice("warning: batches of one token have no room for drafts: raise -b");
  }
  wanted = with_context(wanted, wanted.context);
  Capacity& planned = plan.capacity = wanted;
  if (!device.card) return plan;

  const GpuBudget budget{cuda::card_memory(*device.card), placement_.max_vram};
  plan.steps = movable_steps(model, placement_.offload, notice);
  if (budget.memory.shared_with == cuda::CardMemory::SharedWith::kSystem &&
      std::ranges::any_of(plan.steps,
                          [](const MovableStep& step) { return step.in_host == true; })) {
    notice("this GPU's memory is the machine's RAM, so no weights need to leave it");
  }
  const std::optional<std::size_t> ram = available_ram("/");
  planned = plan_with_offload(
      {.wanted = wanted,
       .least_rows = placement_.batch_size.value_or(std::max(kLeastStreamedRows, image_rows)),
       .most_rows = most_rows,
       .cache = {.least_context = with_room(kLeastRoom),
                 .open_ended = needs.open_ended,
                 .shared = needs.shared},
       .budget = budget,
       .host_bytes = ram ? std::optional(*ram - std::min(*ram, kHostMargin)) : std::nullopt,
       .steps = plan.steps,
       .request = placement_.offload},
      [&](const Capacity& capacity) {
        return cuda::planned_memory(model, capacity) + others +
               (draft_model_ ? draft_model_->planned_gpu_memory(capacity) : MemoryUse{});
      });
  if (planned.base3) {
    notice("GPU memory is short, so ternary weights stay in base 3, which is slower");
  }
  if (planned.rows < wanted.rows) {
    notice(fmt::format("GPU memory is short, so batches have {} tokens instead of {}", planned.rows,
                       wanted.rows));
  }
  return plan;
}

bool LoadedModel::wants_encoder_on_gpu() const {
  return images_ && card() && placement_.encodes_on_gpu;
}

LoadedModel::Plan LoadedModel::add_encoder(Plan alone, const Needs& needs,
                                           const Device& device) const {
  if (!wants_encoder_on_gpu()) return alone;
  const auto decline = [&](const std::string& reason) {
    alone.notices.push_back(fmt::format(
        "{}, so images are encoded on the CPU: a lower --image-max-tokens takes less", reason));
    return alone;
  };
  const EncoderLimits limits = images_->model().limits();
  if (limits.rows > cuda::kMaxRows) {
    return decline(fmt::format("an image may have {} patches, and the GPU takes {} at once",
                               limits.rows, cuda::kMaxRows));
  }
  const MemoryUse encoder = planned_gpu_memory(projector()->model, limits);
  try {
    Plan beside = plan(model_, needs, device, encoder);
    beside.encoder_on_gpu = spares_room(beside.steps, alone.capacity, beside.capacity,
                                        needs.context + kComfortableRoom);
    if (beside.encoder_on_gpu) return beside;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the model fits alone
  }
  return decline(fmt::format("GPU memory is short of the {} that the vision encoder needs",
                             format_bytes(encoder.total())));
}

bool LoadedModel::fits_whole(const Needs& needs) const {
  if (!card()) {
    const auto cache =
        static_cast<std::size_t>(attended_kv_bytes(model_, placement_.kv_types, needs.context, 1));
    const std::size_t states = state_bytes_ * (needs.sequences + needs.snapshots);
    const std::size_t vision = images_ ? weight_bytes(projector()->model).total() : 0;
    return available_ram("/").value_or(SIZE_MAX) >=
           weight_bytes_.total() + vision + cache + states + kHostMargin;
  }
  try {
    const Plan planned = add_encoder(plan(model_, needs, device_.get()), needs, device_.get());
    const std::size_t useful =
        needs.open_ended ? std::min(kCpuContext, model_.trained_context) : needs.context;
    return !offloads_layers(planned.steps, planned.capacity.offload) &&
           planned.capacity.context >= useful && planned.encoder_on_gpu == wants_encoder_on_gpu();
  } catch (const Error&) {
    return false;
  }
}

LoadedModel::Plan LoadedModel::choose_model_and_plan(const Needs& needs, const Device& device) {
  if (!model_.draft_layer || placement_.drafts.layer != Use::kAuto)
    return plan(model_, needs, device);
  const auto offloads = [](const Plan& one) {
    return offloads_layers(one.steps, one.capacity.offload);
  };
  std::optional<Plan> with_layer;
  try {
    with_layer = plan(model_, needs, device);
    if (!offloads(*with_layer)) return *with_layer;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may fit without the layer
  }
  Model plain = file_.model();
  Plan without_layer = plan(plain, needs, device);
  if (with_layer && offloads(without_layer)) return *with_layer;
  model_ = std::move(plain);
  without_layer.notices.emplace_back("GPU memory is short, so the draft layer is not used");
  return without_layer;
}

void LoadedModel::plan_and_make_backend(const Needs& needs, const Device& device) {
  const auto [capacity, steps, notices, encoder_on_gpu] =
      add_encoder(choose_model_and_plan(needs, device), needs, device);
  for (const std::string& line : notices) placement_.notice(line);
  capacity_ = capacity;
  encoder_on_gpu_ = encoder_on_gpu;
  backend_ = make_backend(device, model_, capacity_, placement_.backend);
  offload_description_ =
      thinbit::describe_offload(steps, capacity_.offload, backend_->memory_use());
}

void LoadedModel::load(const Needs& needs) {
  // Before the plan, since only the driver knows what the kernels take.
  const Device device = with_kernels(device_.get(), placement_.backend, placement_.notice);
  if (!device.why_cpu.empty()) placement_.notice("using the CPU: " + device.why_cpu);
  if (!device.card && placement_.max_vram) {
    placement_.notice("warning: --max-vram does not limit the CPU");
  }
  if (!summary_.q2_layout.empty()) placement_.notice(summary_.q2_layout);
  try {
    plan_and_make_backend(needs, device);
  } catch (const cuda::CannotPin& refusal) {
    placement_.notice(
        fmt::format("warning: {}; so the embeddings stay on the card", refusal.what()));
    placement_.offload.pins = false;
    plan_and_make_backend(needs, device);
  }
  if (capacity_.context > model_.trained_context) {
    placement_.notice(
        fmt::format("warning: a context of {} is beyond the {} that the model was trained for",
                    capacity_.context, model_.trained_context));
  }
  release_weights(model_);
  if (draft_model_) draft_model_->load(device, capacity_, placement_.backend);
  // Now, or another model could take the memory that the plan has set aside.
  if (encoder_on_gpu_) images_->model().load(device);
  load_seconds_ = since_located_.seconds();
}

}  // namespace thinbit
