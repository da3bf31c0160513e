#pragma once

#include "cuda/device/float_math.cuh"
#include "cuda/device/quantize.cuh"
#include "cuda/resident/params.h"

namespace thinbit::cuda {

/// A packet that a lane may be waiting for.
struct PendingLoad {
  const Packet* packet;
  bool exists = true;
};

/// A lane's value of a vector. A warp sends 32 neighbours together.
struct LaneValue {
  int row;
  int column;
  bool exists;
  float value;
  float weighted;  ///< value times the next norm's weight, if any; this is what is quantised
};

/// How the blocks of the resident kernel hand activations to each other: a store and a load, with
/// no fence, flag or barrier between them. In registers a packet is a uint4 with the epoch in w.
/// A link is the steps that write one vector. Its epoch is new in every launch, so a stale packet
/// never matches. Readers acknowledge nothing: kLinksUntilReuse says why a slot can be reused.
class Exchange {
 public:
  __device__ Exchange(const ResidentParams& p, unsigned last_epoch)
      : p_(p), first_epoch_(last_epoch + 1) {}

  [[nodiscard]] __device__ unsigned epoch(int link) const { return first_epoch_ + link; }

  [[nodiscard]] __device__ Packet* packet(ExchangeSlot slot, int row, int index) const {
    return p_.packets + (row * p_.schedule.row_packets + slot.at + index);
  }
  [[nodiscard]] __device__ Packet* packet_of_float(ExchangeSlot slot, int row,
                                                   unsigned column) const {
    return packet(slot, row, static_cast<int>(column / kPacketFloats));
  }
  __device__ static float float_in(uint4 packet, int column) {
    return __uint_as_float((column & 1) == 0 ? packet.x : packet.y);
  }
  __device__ static float4 floats_in(uint4 first, uint4 second) {
    return bit_cast<float4>(uint4{first.x, first.y, second.x, second.y});
  }

  /// Waits for kCount packets of a link, all on their way at once. pending(i) says which is packet
  /// i. The words of one that does not exist are zero. Called by whole warps.
  template <int kCount, class Which>
  __device__ __forceinline__ void receive(int link, uint4 (&packets)[kCount], Which pending) const {
    const unsigned epoch = this->epoch(link);
    const Packet* sources[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const PendingLoad each = pending(i);
      sources[i] = each.packet;
      packets[i] = {0, 0, 0, each.exists ? ~epoch : epoch};
    }
    unsigned wrong = 0;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) load_unless_current(packets[i], sources[i], epoch);
      wrong = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) wrong |= packets[i].w ^ epoch;
    } while (__any_sync(kAllLanes, static_cast<int>(wrong != 0)) != 0);
  }

  /// Waits for one float in each lane, or gives zero. Called by whole warps.
  [[nodiscard]] __device__ __forceinline__ float receive_float(ExchangeSlot slot, int row,
                                                               int column, bool exists) const {
    uint4 packet[1];
    receive(slot.link, packet,
            [&](int /*index*/) { return PendingLoad{packet_of_float(slot, row, column), exists}; });
    return float_in(packet[0], column);
  }

  /// Waits for the sums of squares of `rows` vectors of `size`, from `first_row` on, and gives each
  /// its 1 / rms; or 1 if there is no such slot. A lane has kLoads packets of a row on their way.
  template <int kLoads, int kRows>
  __device__ __forceinline__ void receive_norm_factors(ExchangeSlot slot, int size, float epsilon,
                                                       int first_row, int rows,
                                                       float (&factors)[kRows]) const {
#pragma unroll
    for (float& factor : factors) factor = 1;
    if (!slot.exists()) return;
    const int lane = lane_index();
    const int blocks = size / kBlockColumns;
    float squares[kRows] = {};
#pragma unroll 1
    for (int first = 0; first < blocks; first += kLoads * kWarpLanes) {
      uint4 packets[kLoads * kRows];
      receive(slot.link, packets, [&](int i) {
        const int ahead = i / kRows * kWarpLanes;
        return PendingLoad{packet(slot, first_row + i % kRows, first + lane) + ahead,
                           ahead < blocks - first - lane && (i % kRows == 0 || i % kRows < rows)};
      });
#pragma unroll
      for (int i = 0; i < kLoads * kRows; ++i) squares[i % kRows] += float_in(packets[i], 0);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      factors[row] = inverse_rms(lane_sum(squares[row]), size, epsilon);
  }

  /// The next norm's weight, which all rows share and which can load before the values exist.
  __device__ static float norm_weight_at(const StepOutput& out, int column, bool exists) {
    return out.norm_weight != nullptr && exists ? out.norm_weight[column] : 1;
  }

  __device__ static LaneValue element(const StepOutput& out, int row, int column, bool exists,
                                      float value) {
    return {row, column, exists, value, value * norm_weight_at(out, column, exists)};
  }

  /// Sends each form that `out` asks for, the most urgent first. Called by whole warps.
  template <int kCount>
  __device__ __forceinline__ void send(const StepOutput& out,
                                       const LaneValue (&elements)[kCount]) const {
    if (out.codes_by_32.exists()) send_codes<1>(out.codes_by_32, elements);
    if (out.codes_by_16.exists()) send_codes<2>(out.codes_by_16, elements);
    if (out.floats.exists()) {
#pragma unroll
      for (const LaneValue& element : elements) {
        const float next = __shfl_down_sync(kAllLanes, element.value, 1);
        send_if(element.exists && lane_index() % kPacketFloats == 0, out.floats.link,
                packet_of_float(out.floats, element.row, element.column), {element.value, next, 0});
      }
    }
    if (out.squares.exists()) {
#pragma unroll
      for (const LaneValue& element : elements) {
        send_if(element.exists && lane_index() == 0, out.squares.link,
                packet(out.squares, element.row, block_index(element)),
                {lane_sum(element.value * element.value), 0, 0});
      }
    }
    if (out.plain == nullptr) return;
#pragma unroll
    for (const LaneValue& element : elements) {
      if (element.exists) out.plain[element.row * out.plain_pitch + element.column] = element.value;
    }
  }

  __device__ void send_if(bool sends, int link, Packet* target, float3 floats) const {
    store_if(sends, target,
             {__float_as_uint(floats.x), __float_as_uint(floats.y), __float_as_uint(floats.z),
              epoch(link)});
  }

 private:
  __device__ static int block_index(const LaneValue& element) {
    return static_cast<int>(static_cast<unsigned>(element.column) / kBlockColumns);
  }

  /// 32 values as int8 with kUnits scales, in four packets: 8 codes each, and a scale or a sum.
  template <int kUnits, int kCount>
  __device__ __forceinline__ void send_codes(ExchangeSlot slot,
                                             const LaneValue (&elements)[kCount]) const {
    const int lane = lane_index();
    const int quarter = lane / 4;
#pragma unroll
    for (const LaneValue& element : elements) {
      const QuantizedBlock<kUnits> block = quantize_lanes<kUnits>(element.weighted, lane);
      const float2 unit = quarter < 2 ? block.units[0] : block.units[kUnits - 1];
      store_if(element.exists && lane % 4 == 0 && quarter < kBlockPackets,
               packet(slot, element.row, kBlockPackets * block_index(element) + quarter),
               {block.codes.x, block.codes.y, __float_as_uint(quarter % 2 == 0 ? unit.x : unit.y),
                epoch(slot.link)});
    }
  }

  // Only as one .b128 is an access of 16 bytes promised to be indivisible.

  __device__ static void store_if(bool stores, Packet* target, uint4 packet) {
    asm volatile(
        "{ .reg .pred p; .reg .b64 low, high; .reg .b128 whole; setp.ne.s32 p, %5, 0; "
        "mov.b64 low, {%1,%2}; mov.b64 high, {%3,%4}; mov.b128 whole, {low,high}; "
        "@p st.relaxed.gpu.global.b128 [%0], whole; }" ::"l"(target),
        "r"(packet.x), "r"(packet.y), "r"(packet.z), "r"(packet.w), "r"(static_cast<int>(stores)));
  }

  __device__ static void load_unless_current(uint4& packet, const Packet* source, unsigned epoch) {
    asm volatile(
        "{ .reg .pred p; .reg .b64 low, high; .reg .b128 whole; setp.ne.u32 p, %3, %5; "
        "mov.b64 low, {%0,%1}; mov.b64 high, {%2,%3}; mov.b128 whole, {low,high}; "
        "@p ld.relaxed.gpu.global.b128 whole, [%4]; "
        "mov.b128 {low,high}, whole; mov.b64 {%0,%1}, low; mov.b64 {%2,%3}, high; }"
        : "+r"(packet.x), "+r"(packet.y), "+r"(packet.z), "+r"(packet.w)
        : "l"(source), "r"(epoch));
  }

  const ResidentParams& p_;
  unsigned first_epoch_;
};

}  // namespace thinbit::cuda
