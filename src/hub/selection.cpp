#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "hub/ascii.h"
#include "hub/file_names.h"

namespace thinbit::hub {
namespace {

// With no tag given, the first of these that the repository has. PrismML's two types are made only
// of ternary models, which they hold exactly, and the smaller fits more cards. Ordinary models do
// best near four bits. The other low-bit types may be exact too, so they come before the floats.
constexpr std::array kDefaultTags = {
    "PTQ1_0",     "PQ2_0",  "Q4_K_M", "Q4_K_S", "Q4_K", "Q4_0",     "IQ4_XS", "IQ4_NL",
    "Q5_K_M",     "Q5_K_S", "Q5_K",   "Q6_K",   "Q8_0", "Q5_0",     "Q5_1",   "Q4_1",
    "Q3_K_L",     "Q3_K_M", "Q3_K_S", "Q3_K",   "Q2_K", "Q2_0_g64", "Q2_g64", "Q2_0",
    "TQ2_0_g128", "TQ2_0",  "TQ1_0",  "Q1_0",   "BF16", "F16",      "FP16",   "F32"};

constexpr std::array kRequiredFiles = {"config.json", "tokenizer.json"};
constexpr std::array kOptionalFiles = {"generation_config.json",  "tokenizer_config.json",
                                       "special_tokens_map.json", "chat_template.jinja",
                                       "chat_template.json",      "hadamard_packing.json"};

constexpr std::size_t kMaxChoicesShown = 50;

/// One file of weights, or the shards that were split from it.
struct WeightSet {
  std::string_view stem;
  std::size_t shard_count = 0;                    // zero for a single file
  std::map<std::size_t, const RepoFile*> shards;  // by index

  [[nodiscard]] const std::string& first_path() const { return shards.begin()->second->path; }
};

/// Sorted by stem. Of a model offered both whole and split, only the whole file is kept.
std::vector<WeightSet> weight_sets(const Listing& listing, std::string_view extension) {
  std::map<std::pair<std::string_view, std::size_t>, WeightSet> by_name;
  for (const RepoFile& file : listing) {
    const std::string_view path = file.path;
    if (!lower_case(path).ends_with(extension) || std::ranges::any_of(path, is_control)) continue;
    const ShardName name = parse_shard_name(path.substr(0, path.size() - extension.size()));
    WeightSet& set = by_name[{name.stem, name.count}];
    set.stem = name.stem;
    set.shard_count = name.count;
    set.shards[name.index] = &file;
  }
  std::vector<WeightSet> sets;
  for (auto& [name, set] : by_name) {
    if (sets.empty() || sets.back().stem != set.stem) sets.push_back(std::move(set));
  }
  return sets;
}

void add_weights(const WeightSet& set, const Reference& reference, Listing& files) {
  for (std::size_t index = 1; index <= set.shard_count; ++index) {
    if (!set.shards.contains(index)) {
      fail("{} lacks shard {} of {} of {}", reference.repo, index, set.shard_count, set.stem);
    }
  }
  for (const auto& [index, file] : set.shards) files.push_back(*file);
}

/// What to type to get each of `sets`: its tag, or its file name where the tag will not do.
std::string choices(const std::vector<WeightSet>& sets) {
  std::string text;
  for (std::size_t i = 0; i < std::min(sets.size(), kMaxChoicesShown); ++i) {
    const std::string_view tag = quant_tag(sets[i].stem);
    const auto sharing = std::ranges::count_if(sets, [&](const WeightSet& other) {
      return lower_case(quant_tag(other.stem)) == lower_case(tag);
    });
    if (i > 0) text += ", ";
    text += tag.empty() || sharing > 1 ? sets[i].first_path() : tag;
  }
  return sets.size() > kMaxChoicesShown ? text + ", ..." : text;
}

/// Those that `tag` names in full or, failing that, in part ("Q2_0" for "Q2_0-mtp").
std::vector<WeightSet> matches(const std::vector<WeightSet>& sets, std::string_view tag) {
  const auto is_tag = [&](std::string_view text) { return lower_case(text) == lower_case(tag); };
  std::vector<WeightSet> full;
  std::vector<WeightSet> partial;
  for (const WeightSet& set : sets) {
    if (set.first_path() == tag) return {set};
    if (is_tag(quant_tag(set.stem)) || is_tag(set.stem)) {
      full.push_back(set);
    } else if (has_field(set.first_path(), tag)) {
      partial.push_back(set);
    }
  }
  return full.empty() ? partial : full;
}

std::vector<WeightSet> default_matches(const std::vector<WeightSet>& sets) {
  for (const char* tag : kDefaultTags) {
    if (auto found = matches(sets, tag); !found.empty()) return found;
  }
  if (sets.size() == 1 && quant_tag(sets.front().stem).empty()) return sets;
  return {};
}

/// A file with a draft layer is larger and gives the same text, so it is taken only if no other
/// fits.
std::vector<WeightSet> best_matches(const std::vector<WeightSet>& sets, std::string_view tag) {
  const auto among = [&](const std::vector<WeightSet>& some) {
    return tag.empty() ? default_matches(some) : matches(some, tag);
  };
  std::vector<WeightSet> plain = sets;
  std::erase_if(plain, [](const WeightSet& set) { return has_field(set.stem, "mtp"); });
  const std::vector<WeightSet> found = among(plain);
  return found.empty() ? among(sets) : found;
}

Selection select_gguf(const std::vector<WeightSet>& sets, const Reference& reference) {
  const auto& [repo, quant] = reference;
  const auto found = best_matches(sets, quant);
  if (found.size() > 1) {
    fail("several files fit; name one as {}:CHOICE, out of {}", repo, choices(found));
  }
  if (found.empty() && quant.empty()) {
    fail("no file is of a usual type; name one as {}:CHOICE, out of {}", repo, choices(sets));
  }
  if (found.empty()) fail("{} has no '{}'; it has {}", repo, printable(quant), choices(sets));
  Selection selection{.entry = found.front().first_path()};
  add_weights(found.front(), reference, selection.files);
  return selection;
}

Selection select_folder(const Listing& listing, const Reference& reference) {
  const auto sets = weight_sets(listing, ".safetensors");
  // Some exporters name their shards "model.safetensors-00001-of-00002.safetensors".
  const auto weights = std::ranges::find_if(sets, [](const WeightSet& set) {
    return set.stem == "model" || set.stem == "model.safetensors";
  });
  if (weights == sets.end()) {
    fail("{} holds neither a GGUF model nor model.safetensors", reference.repo);
  }

  Selection selection;
  const auto add = [&](std::string_view name, bool required) {
    const auto file = std::ranges::find(listing, name, &RepoFile::path);
    if (file != listing.end()) {
      selection.files.push_back(*file);
    } else if (required) {
      fail("{} has safetensors weights but no {}", reference.repo, name);
    }
  };
  for (const char* name : kRequiredFiles) add(name, true);
  for (const char* name : kOptionalFiles) add(name, false);
  if (weights->shard_count > 0) add("model.safetensors.index.json", true);
  add_weights(*weights, reference, selection.files);
  return selection;
}

}  // namespace

Selection select_files(const Listing& listing, const Reference& reference) {
  auto models = weight_sets(listing, ".gguf");
  std::erase_if(models, [](const WeightSet& set) { return is_companion(set.stem); });
  return models.empty() ? select_folder(listing, reference) : select_gguf(models, reference);
}

}  // namespace thinbit::hub
