// Writes kernels in PTX from plain C++, at run time and with no toolkit. It is all in headers, and
// its output runs on sm_80 and later. Misuse that types cannot catch throws thinbit::Exception. See
// docs/ptx-builder.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "thinbit/cuda/ptx_registers.hpp"

namespace thinbit::ptx {

enum class Space : std::uint8_t { kGlobal, kShared };

/// A pointer to T, which may be const, or void. Offsets count values, and are 64 bits wide.
template <class T, Space kSpace = Space::kGlobal>
class Ptr {
 public:
  explicit Ptr(const Reg<std::uint64_t>& address) : address_(address) {}
  // Like a register, it is only ever copied.
  Ptr(const Ptr&) = default;
  Ptr& operator=(const Ptr&) = default;

  const Reg<std::uint64_t>& address() const { return address_; }
  Reg<bool> is_null() const { return address_ == 0; }

  /// As reinterpret_cast.
  template <class Other>
    requires(std::is_const_v<Other> || !std::is_const_v<T>)
  Ptr<Other, kSpace> as() const {
    return Ptr<Other, kSpace>(address_);
  }

  template <Integer Index>
  Ptr operator+(const Reg<Index>& index) const {
    return Ptr(address_ + convert<std::uint64_t>(index) * sizeof(T));
  }
  Ptr operator+(std::int64_t index) const {
    return Ptr(address_ + static_cast<std::uint64_t>(index) * sizeof(T));
  }

 private:
  Reg<std::uint64_t> address_;
};

/// Two or four values in one access of up to 16 bytes, whose address is a multiple of its size.
template <class T, std::size_t kCount>
concept Vector = Storable<T> && (kCount == 2 || kCount == 4) && kCount * sizeof(T) <= 16;

namespace detail {

inline std::string in_space(const char* opcode, Space space) {
  return opcode + std::string(space == Space::kGlobal ? ".global" : ".shared");
}

inline Term memory_at(const Term& address) { return {address.listing, "[" + address.text + "]"}; }

template <class T, std::size_t kCount>
Term braced(const std::array<Reg<T>, kCount>& values) {
  Term all;
  for (const Term& value : values) {
    all = {listing_of({all, value}), all.text + (all.text.empty() ? "{" : ", ") + value.text};
  }
  return {all.listing, all.text + "}"};
}

}  // namespace detail

template <class T, Space kSpace, Storable Value = std::remove_const_t<T>>
Reg<Value> load(const Ptr<T, kSpace>& from) {
  return detail::compute<Value>(detail::in_space("ld", kSpace) + detail::suffix<Value>(),
                                detail::memory_at(from.address()));
}

template <std::size_t kCount, class T, Space kSpace, class Value = std::remove_const_t<T>>
  requires Vector<Value, kCount>
std::array<Reg<Value>, kCount> load(const Ptr<T, kSpace>& from) {
  const detail::Term memory = detail::memory_at(from.address());
  auto values = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{(static_cast<void>(kIndex), Reg<Value>(memory.listing))...};
  }(std::make_index_sequence<kCount>());
  detail::emit(
      detail::in_space("ld", kSpace) + ".v" + std::to_string(kCount) + detail::suffix<Value>(),
      {detail::braced(values), memory});
  return values;
}

template <Storable T, Space kSpace>
void store(const Ptr<T, kSpace>& to, const OperandOf<T>& value) {
  detail::emit(detail::in_space("st", kSpace) + detail::suffix<T>(),
               {detail::memory_at(to.address()), value});
}

template <class T, Space kSpace, std::size_t kCount>
  requires Vector<T, kCount>
void store(const Ptr<T, kSpace>& to, const std::array<Reg<T>, kCount>& values) {
  detail::emit(detail::in_space("st", kSpace) + ".v" + std::to_string(kCount) + detail::suffix<T>(),
               {detail::memory_at(to.address()), detail::braced(values)});
}

/// Returns what was there.
template <Number T, Space kSpace>
Reg<T> atomic_add(const Ptr<T, kSpace>& to, const OperandOf<T>& value) {
  const std::string type = std::same_as<T, std::int64_t> ? ".u64" : detail::suffix<T>();
  return detail::compute<T>(detail::in_space("atom", kSpace) + ".add" + type,
                            detail::memory_at(to.address()), value);
}

namespace detail {

/// The parameter of type T that is `offset` bytes into the one called `name`.
template <class T>
auto load_parameter(const Term& name, std::size_t offset) {
  if constexpr (std::is_pointer_v<T>) {
    return Ptr<std::remove_pointer_t<T>>(load_parameter<std::uint64_t>(name, offset));
  } else {
    static_assert(Storable<T>, "a parameter or its field is a number or a pointer");
    return compute<T>("ld.param" + suffix<T>(),
                      memory_at({name.listing, name.text + "+" + std::to_string(offset)}));
  }
}

}  // namespace detail

/// A parameter that is a struct, shared with the host: params[&Params::count] loads a field.
template <class Struct>
class Fields {
 public:
  template <class T>
  auto operator[](T Struct::* field) const {
    const Struct sample{};
    const std::ptrdiff_t offset = reinterpret_cast<const std::byte*>(&(sample.*field)) -
                                  reinterpret_cast<const std::byte*>(&sample);
    return detail::load_parameter<T>(name_, static_cast<std::size_t>(offset));
  }

 private:
  friend class Builder;
  explicit Fields(detail::Term name) : name_(std::move(name)) {}

  detail::Term name_;
};

/// A finished kernel, for runtime::load.
template <class... Parameters>
struct Program {
  std::string name;
  std::string text;
};

enum class Axis : char { kX = 'x', kY = 'y', kZ = 'z' };

/// A place to branch to.
class Label {
  friend class Builder;
  Label(detail::Term term, std::size_t index) : term_(std::move(term)), index_(index) {}

  detail::Term term_;
  std::size_t index_;
};

/// The kernel that is being written: where its values come from, and its control flow. The bodies
/// that it takes are each called once, to write their instructions.
class Builder {
 public:
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  template <class T>
  Reg<T> variable(const OperandOf<T>& initial) {
    Reg<T> result(listing_);
    detail::emit("mov" + detail::bits_suffix<T>(), {result, initial});
    return result;
  }

  Reg<std::uint32_t> thread_index(Axis axis = Axis::kX) { return special("%tid.", axis); }
  Reg<std::uint32_t> block_size(Axis axis = Axis::kX) { return special("%ntid.", axis); }
  Reg<std::uint32_t> block_index(Axis axis = Axis::kX) { return special("%ctaid.", axis); }
  Reg<std::uint32_t> grid_size(Axis axis = Axis::kX) { return special("%nctaid.", axis); }

  /// An array for each block, aligned to 16 bytes. Together they may have 48 KB.
  template <Storable T>
  Ptr<T, Space::kShared> shared(std::size_t count) {
    const std::size_t room = kMaxStaticShared - shared_bytes_;
    if (count == 0 || count > room / sizeof(T)) {
      detail::refuse("a shared array of " + std::to_string(count) + " values is empty, or larger " +
                     "than the " + std::to_string(room) + " bytes that are left");
    }
    const std::string name = "$shared" + std::to_string(shared_bytes_);
    listing_->declarations +=
        "  .shared .align 16 .b8 " + name + "[" + std::to_string(count * sizeof(T)) + "];\n";
    shared_bytes_ += (count * sizeof(T) + 15) / 16 * 16;
    return shared_at<T>(name);
  }

  /// The Launch::shared_bytes of each block.
  template <Storable T>
  Ptr<T, Space::kShared> dynamic_shared() {
    return shared_at<T>("$dynamic");
  }

  /// Waits for all of the block's threads that have not exited.
  void barrier() { detail::emit("barrier.sync", {own("0")}); }

  Label label() {
    labels_.emplace_back();
    return {own("$label" + std::to_string(labels_.size() - 1)), labels_.size() - 1};
  }
  void place(const Label& label) {
    if (std::exchange(use_of(label).placed, true)) detail::refuse("a label is placed twice");
    listing_->instructions += label.term_.text + ":\n";
  }
  void branch(const Label& label) { jump("bra", label); }
  void branch_if(const Reg<bool>& condition, const Label& label) {
    jump("@" + own_text(condition) + " bra", label);
  }

  /// Ends the thread.
  void exit() { listing_->instructions += "  ret;\n"; }
  void exit_if(const Reg<bool>& condition) {
    listing_->instructions += "  @" + own_text(condition) + " ret;\n";
  }

  template <class Then>
  void when(const Reg<bool>& condition, Then then) {
    const Label end = label();
    branch_if(!condition, end);
    then();
    place(end);
  }

  template <class Then, class Otherwise>
  void when(const Reg<bool>& condition, Then then, Otherwise otherwise) {
    const Label end = label();
    when(condition, [&] {
      then();
      branch(end);
    });
    otherwise();
    place(end);
  }

  /// while (condition()) body();
  template <class Condition, class Body>
  void loop_while(Condition condition, Body body) {
    const Label top = label();
    place(top);
    when(condition(), [&] {
      body();
      branch(top);
    });
  }

  /// for (T index = first; index < end; index += step) body(index);
  template <Integer T, class Body>
  void loop(const OperandOf<T>& first, const OperandOf<T>& end, const OperandOf<T>& step,
            Body body) {
    Reg<T> index = variable<T>(first);
    loop_while([&] { return index < end; },
               [&] {
                 body(std::as_const(index));
                 index += step;
               });
  }

 private:
  template <class... Parameters, class Body>
  friend Program<Parameters...> build(const std::string& name, Body body);

  static constexpr std::size_t kMaxStaticShared = std::size_t{48} * 1024;

  struct LabelUse {
    bool placed = false;
    bool wanted = false;
  };

  Builder() = default;

  detail::Term own(std::string text) const { return {listing_, std::move(text)}; }
  /// Refuses another kernel's term.
  std::string own_text(const detail::Term& term) const {
    detail::listing_of({own(""), term});
    return term.text;
  }

  Reg<std::uint32_t> special(const char* name, Axis axis) {
    return detail::compute<std::uint32_t>("mov.u32",
                                          own(name + std::string(1, static_cast<char>(axis))));
  }

  template <class T>
  Ptr<T, Space::kShared> shared_at(const std::string& name) {
    return Ptr<T, Space::kShared>(detail::compute<std::uint64_t>("mov.u64", own(name)));
  }

  LabelUse& use_of(const Label& label) {
    if (label.term_.listing != listing_) detail::refuse("a label of one kernel is used in another");
    return labels_[label.index_];
  }
  void jump(const std::string& opcode, const Label& label) {
    use_of(label).wanted = true;
    detail::emit(opcode, {label.term_});
  }

  template <class T>
  auto parameter(std::size_t index) {
    const detail::Term name = own("$parameter" + std::to_string(index));
    parameters_[index] = "\n  .param .align " + std::to_string(alignof(T)) + " .b8 " + name.text +
                         "[" + std::to_string(sizeof(T)) + "]";
    if constexpr (std::is_class_v<T> && !Storable<T>) {
      return Fields<T>(name);
    } else {
      return detail::load_parameter<T>(name, 0);
    }
  }

  std::string finish(const std::string& name) const {
    const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (name.find_first_of(letters) != 0 ||
        name.find_first_not_of(letters + "0123456789_") != std::string::npos) {
      detail::refuse("'" + name +
                     "' is no name for a kernel: use a letter, then letters, digits or _");
    }
    for (const LabelUse& use : labels_) {
      if (use.wanted && !use.placed)
        detail::refuse(name + " branches to a label that has no place");
    }
    std::string text =
        ".version 7.0\n.target sm_80\n.address_size 64\n\n"
        ".extern .shared .align 16 .b8 $dynamic[];\n\n.visible .entry " +
        name + "(";
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      text += (index > 0 ? "," : "") + parameters_[index];
    }
    return text + ")\n{\n" + listing_->declarations + "\n" + listing_->instructions + "  ret;\n}\n";
  }

  std::shared_ptr<detail::Listing> listing_ = std::make_shared<detail::Listing>();
  std::vector<std::string> parameters_;
  std::vector<LabelUse> labels_;
  std::size_t shared_bytes_ = 0;
};

/// Calls body(builder, arguments...), with a Reg for each number, a Ptr for each pointer and Fields
/// for each struct.
template <class... Parameters, class Body>
Program<Parameters...> build(const std::string& name, Body body) {
  Builder builder;
  builder.parameters_.resize(sizeof...(Parameters));
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    body(builder, builder.parameter<Parameters>(kIndex)...);
  }(std::index_sequence_for<Parameters...>());
  return {name, builder.finish(name)};
}

}  // namespace thinbit::ptx
