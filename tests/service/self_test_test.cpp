#include "service/self_test.h"

#include <algorithm>

#include "base/error.h"
#include "engine/model_fixture.h"

namespace thinbit::test {
namespace {

TEST(SelfTest, NamesExactlyTheKernelsThatAreWrong) {
  const BackendMaker sound = [](const Model& model, const Capacity& capacity) {
    return make_backend(BackendKind::kCpu, model, capacity);
  };
  const BackendMaker faulty = [&](Model model, Capacity capacity) {
    if (capacity.kv_types.keys == KvType::kQ8) capacity.kv_types.values = KvType::kQ8;
    for (Step& step : model.body) {
      if (auto* attention = std::get_if<Attention>(&step)) {
        if (capacity.kv_types.keys != KvType::kF16) continue;
        if (attention->gates != Attention::Gates::kNone) fail("no such kernel");
        attention->rope.axes.clear();
        // Too little to show in a short context.
        if (attention->head_size == 64 && attention->window == 0)
          attention->rope.frequencies.front() *= 1.00002;
      } else if (auto* projection = std::get_if<Projection>(&step)) {
        if (projection->matrices[0].type == &tensor_type("q4_0") && !projection->bias.empty()) {
          projection->bias.back() += 1;
        }
      } else if (auto* experts = std::get_if<Experts>(&step)) {
        if (experts->gate[0].type == &tensor_type("q6_k")) experts->normalized = false;
      } else if (auto* net = std::get_if<GatedDeltaNet>(&step)) {
        if (net->head_size == 32) net->groups_output = false;
      } else if (auto* full = std::get_if<FullAttention>(&step)) {
        if (full->head_size == 72) full->rope_parts = 2;
      } else if (auto* pool = std::get_if<Pool>(&step)) {
        if (pool->kind == Pool::Kind::kLast) pool->kind = Pool::Kind::kFirst;
      } else if (auto* embedding = std::get_if<Embedding>(&step)) {
        auto& rotation = embedding->inverse_rotation;
        if (!rotation) continue;
        rotation->block = std::min<std::size_t>(rotation->block, 1024);
      }
    }
    return sound(model, capacity);
  };
  std::vector<std::string> wrong;
  EXPECT_FALSE(self_test(faulty, sound, [&](const CheckGroup& group) {
    if (!group.failure.empty()) wrong.push_back(group.name + ": " + group.failure);
    for (const KernelCheck& check : group.checks) {
      if (!check.passed()) wrong.push_back(group.name + ": " + check.name);
    }
  }));
  // The mixed cache has the wrong type of values throughout.
  const auto is_mixed = [](const std::string& name) {
    return name.starts_with("attention 128 q8_0/q4_0");
  };
  EXPECT_EQ(std::erase_if(wrong, is_mixed), 6U);
  EXPECT_EQ(std::erase_if(wrong, [](const auto& name) { return name.starts_with("delta net 32"); }),
            5U);
  EXPECT_EQ(wrong,
            (std::vector<std::string>{
                "q4_0: store", "q6_k: experts", "q6_k: expert prompt", "attention 64: long decode",
                "attention 64: long prompt", "gated attention 256: no such kernel",
                "rotation 4096: embedding", "images in attention: prompt",
                "images in attention: decode", "full attention: 72", "encoder steps: last"}));
}

}  // namespace
}  // namespace thinbit::test
