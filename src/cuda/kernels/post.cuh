#pragma once

#include "cuda/kernels/projection_io.cuh"
#include "cuda/kernels/resident_params.h"
#include "cuda/kernels/stage_ring.cuh"

namespace thinbit::cuda {

/// How the blocks of the resident kernel hand activations to each other: a store and a load, with
/// no fence, flag or barrier between them. In registers a letter is a uint4 with the stamp in w.
class Post {
 public:
  __device__ Post(const ResidentParams& p, unsigned last_stamp) : p_(p), first_stamp_(last_stamp + 1) {}

  [[nodiscard]] __device__ unsigned stamp(int link) const { return first_stamp_ + link; }

  /// Letters go by their index in the mail.
  [[nodiscard]] __device__ int first_letter(Mailbox box, int row) const {
    return row * p_.schedule.row_letters + box.at;
  }
  static constexpr int kNoLetter = -1;

  /// Waits for kCount letters of a link, all on their way at once. source(i) says which is wanted
  /// as letter i. The words of kNoLetter are zero.
  template <int kCount, class Source>
  __device__ __forceinline__ void receive(int link, uint4 (&letters)[kCount], Source source) const {
    const unsigned stamp = this->stamp(link);
    int sources[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sources[i] = source(i);
      letters[i] = {0, 0, 0, sources[i] == kNoLetter ? stamp : ~stamp};
    }
    for (Patience patience;; patience.spend()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) load_unless_stamped(letters[i], p_.mail + sources[i], stamp);
      unsigned wrong = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) wrong |= letters[i].w ^ stamp;
      if (__all_sync(kAllLanes, static_cast<int>(wrong == 0)) != 0) return;
    }
  }

  /// Which 32 values of a vector four lanes hold: block `index` of the `count` from column `first`,
  /// which is even.
  struct Place {
    int row;
    int first;
    int index;
    int count;
  };

  /// With zeros past the count.
  [[nodiscard]] __device__ __forceinline__ BlockValues receive_block(Mailbox box,
                                                                     const Place& place) const {
    const int start = first_letter(box, place.row) + place.first / kLetterFloats;
    uint4 pairs[4];
    receive(box.link, pairs, [&](int i) {
      const int column = pair_column(place.index, i);
      return column < place.count ? start + column / kLetterFloats : kNoLetter;
    });
    return {floats_of(pairs[0], pairs[1]), floats_of(pairs[2], pairs[3])};
  }

  /// Up to 32 vectors of floats, of which each lane describes the one of its index.
  struct Vectors {
    int link;
    int count;
    int own_first_letter;
    int own_floats;
  };

  /// Waits for them, and leaves them `pitch` apart in shared memory. Warp w of the `warps` callers
  /// takes vectors w, w + warps, ..., kAtOnce at a time.
  template <int kMostFloats, int kAtOnce>
  __device__ __forceinline__ void receive_vectors(const Vectors& vectors, int warp, int warps,
                                                  float* target, int pitch) const {
    constexpr int kLaneLetters = ceil_div(kMostFloats, kLetterFloats * kWarpLanes);
    const auto column = [](int i) {
      return kLetterFloats * (i % kLaneLetters * kWarpLanes + lane_index());
    };
#pragma unroll 1
    for (int first = warp; first < vectors.count; first += kAtOnce * warps) {
      int starts[kAtOnce];
      int floats[kAtOnce];
#pragma unroll
      for (int each = 0; each < kAtOnce; ++each) {
        const int index = first + each * warps;
        starts[each] = __shfl_sync(kAllLanes, vectors.own_first_letter, index);
        floats[each] = __shfl_sync(kAllLanes, vectors.own_floats, index);
        if (index >= vectors.count) floats[each] = 0;
      }
      const auto exists = [&](int i) { return column(i) < floats[i / kLaneLetters]; };
      uint4 pairs[kAtOnce * kLaneLetters];
      receive(vectors.link, pairs, [&](int i) {
        return exists(i) ? starts[i / kLaneLetters] + column(i) / kLetterFloats : kNoLetter;
      });
#pragma unroll
      for (int i = 0; i < kAtOnce * kLaneLetters; ++i) {
        float* pair = target + (first + i / kLaneLetters * warps) * pitch + column(i);
        if (exists(i)) pair[0] = __uint_as_float(pairs[i].x);
        if (exists(i)) pair[1] = __uint_as_float(pairs[i].y);
      }
    }
    __syncwarp();
  }

  __device__ static float4 floats_of(uint4 first, uint4 second) {
    return bit_cast<float4>(uint4{first.x, first.y, second.x, second.y});
  }

  __device__ void send_pair(Mailbox box, int row, int column, float first, float second) const {
    store(first_letter(box, row) + column / kLetterFloats,
          {__float_as_uint(first), __float_as_uint(second), 0, stamp(box.link)});
  }

  /// The gain for a place, which can be loaded before its values exist.
  __device__ static BlockValues gain_at(const Outlet& outlet, const Place& place) {
    if (outlet.gain == nullptr) return {{1, 1, 1, 1}, {1, 1, 1, 1}};
    return load_block<false>(outlet.gain + place.first, place.index, place.count);
  }

  /// Sends `raw` as floats, and `gained` as codes. Called by whole warps.
  __device__ __forceinline__ void send(const Outlet& outlet, const Place& place,
                                       const BlockValues& raw, const BlockValues& gained) const {
    if (outlet.codes_by_32.exists()) send_codes<1>(outlet.codes_by_32, place, raw, gained);
    if (outlet.codes_by_16.exists()) send_codes<2>(outlet.codes_by_16, place, raw, gained);
    const float2 pairs[] = {{raw.near.x, raw.near.y},
                            {raw.near.z, raw.near.w},
                            {raw.far.x, raw.far.y},
                            {raw.far.z, raw.far.w}};
    if (const Mailbox floats = outlet.floats; floats.exists()) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = pair_column(place.index, i);
        if (column < place.count)
          send_pair(floats, place.row, place.first + column, pairs[i].x, pairs[i].y);
      }
    }
    if (outlet.plain == nullptr) return;
    float* plain = outlet.plain + place.row * outlet.plain_pitch + place.first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = pair_column(place.index, i);
      if (column + 1 < place.count) {
        *reinterpret_cast<float2*>(plain + column) = pairs[i];
      } else if (column < place.count) {
        plain[column] = pairs[i].x;
      }
    }
  }

  /// The same for up to 256 values that this warp has left in shared memory.
  __device__ __forceinline__ void send_vector(const Outlet& outlet, int row, int first, const float* values,
                              int count) const {
    const Place place{row, first, lane_index() / 4, count};
    __syncwarp();
    const BlockValues raw = load_block<false>(values, place.index, count);
    send(outlet, place, raw, raw * gain_at(outlet, place));
    __syncwarp();
  }

 private:
  /// Where a lane's i-th pair of a block stands.
  __device__ static int pair_column(int block, int i) {
    return kBlockColumns * block + 16 * (i / 2) + 4 * (lane_index() % 4) + kLetterFloats * (i % 2);
  }

  template <int kUnits>
  __device__ __forceinline__ void send_codes(Mailbox box, const Place& place,
                                             const BlockValues& raw,
                                             const BlockValues& gained) const {
    const float squares = lane_sum<1, 4>(dot(raw, raw));
    const auto block = quantize<kUnits>(gained);
    const int quarter = lane_index() % 4;
    const unsigned step = __float_as_uint(block.unit_of_lane().x);
    const unsigned sum = quarter == 2 ? block.code_sums : __float_as_uint(squares);
    if (kBlockColumns * place.index >= place.count) return;
    store(first_letter(box, place.row) + kBlockLetters * (place.first / kBlockColumns + place.index) +
              quarter,
          {block.codes.x, block.codes.y, quarter < 2 ? step : sum, stamp(box.link)});
  }

  // Only as one .b128 is an access of 16 bytes promised to be indivisible.

  __device__ void store(int index, uint4 letter) const {
    asm volatile(
        "{ .reg .b64 low, high; .reg .b128 whole; mov.b64 low, {%1,%2}; mov.b64 high, {%3,%4}; "
        "mov.b128 whole, {low,high}; st.relaxed.gpu.global.b128 [%0], whole; }" ::"l"(p_.mail + index),
        "r"(letter.x), "r"(letter.y), "r"(letter.z), "r"(letter.w));
  }

  __device__ static void load_unless_stamped(uint4& letter, const Letter* source, unsigned stamp) {
    asm volatile(
        "{ .reg .pred p; .reg .b64 low, high; .reg .b128 whole; setp.ne.u32 p, %3, %5; "
        "mov.b64 low, {%0,%1}; mov.b64 high, {%2,%3}; mov.b128 whole, {low,high}; "
        "@p ld.relaxed.gpu.global.b128 whole, [%4]; "
        "mov.b128 {low,high}, whole; mov.b64 {%0,%1}, low; mov.b64 {%2,%3}, high; }"
        : "+r"(letter.x), "+r"(letter.y), "+r"(letter.z), "+r"(letter.w)
        : "l"(source), "r"(stamp));
  }

  const ResidentParams& p_;
  unsigned first_stamp_;
};

}  // namespace thinbit::cuda
