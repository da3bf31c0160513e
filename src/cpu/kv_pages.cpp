#include "cpu/kv_pages.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace thinbit::cpu {
namespace {

constexpr std::size_t kBlock = kKvBlockValues;

struct QuantizedValues {
  Half scale;
  std::array<std::int8_t, kBlock> codes;  // signed, so a value is scale * code in either type
};

QuantizedValues quantize_values(KvType type, std::span<const float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return {.scale = to_half(std::numeric_limits<float>::quiet_NaN())};
  }
  const float extreme = std::ranges::max(values, {}, [](float value) { return std::abs(value); });
  const float scale = type == KvType::kQ8 ? std::abs(extreme) / 127 : extreme / -8;
  QuantizedValues block{.scale = to_half(scale)};
  if (to_float(block.scale) == 0) return block;
  for (std::size_t i = 0; i < kBlock; ++i) {
    const float steps = values[i] / scale;
    block.codes[i] = static_cast<std::int8_t>(
        type == KvType::kQ8 ? std::round(steps) : std::min(15.0F, std::floor(steps + 8.5F)) - 8);
  }
  return block;
}

void put_half(std::byte* halves, std::size_t index, Half value) {
  std::memcpy(halves + (index * sizeof value), &value, sizeof value);
}

void put_code(KvType type, std::byte* codes, std::size_t index, std::int8_t code) {
  if (type == KvType::kQ8) {
    codes[index] = static_cast<std::byte>(code);
    return;
  }
  const int shift = index % 2 == 0 ? 0 : 4;
  const std::byte mask = std::byte{0xf} << shift;
  codes[index / 2] = (codes[index / 2] & ~mask) | ((static_cast<std::byte>(code) << shift) & mask);
}

/// The size of the codes of so many dimensions in all the slots of a page.
std::size_t code_bytes(KvType type, std::size_t dimensions) {
  return dimensions * kPageTokens * static_cast<std::size_t>(code_bits(type)) / 8;
}

void clear_slots(std::span<Head> heads) {
  for (Head& head : heads) std::fill_n(head.begin(), kPageTokens, 0.0F);
}

std::size_t place_bytes(KvType type, std::size_t width) {
  return kPageTokens * static_cast<std::size_t>(kv_bytes(type, static_cast<int>(width)));
}

}  // namespace

KvPages::KvPages(const KvCache& cache, const Capacity& capacity, const Kernels& kernels)
    : kernels_(&kernels),
      types_(capacity.kv_types),
      in_window_pool_(capacity.in_window_pool(cache)),
      kv_heads_(cache.kv_heads),
      width_(round_up(cache.head_size, kBlock)),
      key_bytes_(place_bytes(types_.keys, width_)),
      value_bytes_(place_bytes(types_.values, width_)),
      memory_(capacity.pages_of(cache), page_bytes()) {}

void KvPages::fill_page(std::size_t page, std::byte value) {
  std::fill_n(keys({page, 0}), page_bytes(), value);
}

void KvPages::copy_page(std::size_t from, std::size_t to) {
  std::copy_n(keys({from, 0}), page_bytes(), keys({to, 0}));
}

std::byte* KvPages::keys(Place place) const {
  return memory_.as<std::byte>() +
         (((place.page * kv_heads_) + place.kv_head) * (key_bytes_ + value_bytes_));
}

std::byte* KvPages::scales(KvType type, std::byte* codes, std::size_t block) const {
  return codes + code_bytes(type, width_) + code_bytes(KvType::kF16, block);
}

KvPages::PerSlot KvPages::read_scales(KvType type, std::byte* codes, std::size_t block) const {
  // A sum of one row converts it with the fast kernel.
  PerSlot floats{};
  const float one = 1;
  kernels_->add_rows({KvType::kF16, scales(type, codes, block), 1, kPageTokens}, 1, &one,
                     floats.data());
  return floats;
}

template <class IndexOf>
void KvPages::write(KvType type, const Head& head, std::byte* codes, std::size_t slot,
                    IndexOf index_of) const {
  if (type == KvType::kF16) {
    for (std::size_t i = 0; i < width_; ++i) put_half(codes, index_of(i), to_half(head[i]));
    return;
  }
  for (std::size_t first = 0; first < width_; first += kBlock) {
    const QuantizedValues block = quantize_values(type, {&head[first], kBlock});
    put_half(scales(type, codes, first / kBlock), slot, block.scale);
    for (std::size_t i = 0; i < kBlock; ++i)
      put_code(type, codes, index_of(first + i), block.codes[i]);
  }
}

void KvPages::store(Place place, std::size_t slot, const Head& key, const Head& value) {
  write(types_.keys, key, keys(place), slot,
        [&](std::size_t i) { return (i * kPageTokens) + slot; });
  write(types_.values, value, values(place), slot, [&](std::size_t i) {
    if (types_.values == KvType::kF16) return (slot * width_) + i;
    return (((i / kBlock * kPageTokens) + slot) * kBlock) + (i % kBlock);
  });
}

void KvPages::score(Place place, std::span<const Head> queries, Head* scores) const {
  const KvType type = types_.keys;
  std::byte* codes = keys(place);
  const auto dot = [&](std::size_t first, std::size_t dimensions, Head* dots) {
    clear_slots({dots, queries.size()});
    kernels_->add_rows({type, codes + code_bytes(type, first), dimensions, kPageTokens},
                       queries.size(), &queries[0][first], dots->data());
  };
  if (type == KvType::kF16) {
    dot(0, width_, scores);
    return;
  }
  clear_slots({scores, queries.size()});
  std::array<Head, kMaxQueries> dots;
  for (std::size_t first = 0; first < width_; first += kBlock) {
    dot(first, kBlock, dots.data());
    const PerSlot factors = read_scales(type, codes, first / kBlock);
    for (std::size_t query = 0; query < queries.size(); ++query) {
      for (std::size_t slot = 0; slot < kPageTokens; ++slot) {
        scores[query][slot] += factors[slot] * dots[query][slot];
      }
    }
  }
}

void KvPages::mix(Place place, std::size_t first, std::size_t end, std::span<const Head> weights,
                  Head* sums) const {
  const KvType type = types_.values;
  std::byte* codes = values(place);
  const auto rows = [&](const std::byte* start, std::size_t width) {
    return CachedRows{type, start + (first * code_bytes(type, width) / kPageTokens), end - first,
                      width};
  };
  if (type == KvType::kF16) {
    kernels_->add_rows(rows(codes, width_), weights.size(), &weights[0][first], sums->data());
    return;
  }
  std::array<Head, kMaxQueries> scaled;
  for (std::size_t column = 0; column < width_; column += kBlock) {
    const PerSlot factors = read_scales(type, codes, column / kBlock);
    for (std::size_t query = 0; query < weights.size(); ++query) {
      for (std::size_t slot = first; slot < end; ++slot) {
        scaled[query][slot] = factors[slot] * weights[query][slot];
      }
    }
    kernels_->add_rows(rows(codes + code_bytes(type, column), kBlock), weights.size(),
                       &scaled[0][first], &sums[0][column]);
  }
}

}  // namespace thinbit::cpu
