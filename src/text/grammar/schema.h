#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace thinbit::grammar {

inline constexpr std::size_t kMaxSchemaBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxSchemaWork = 500'000;  ///< subschemas visited in combining them

/// A set of JSON types. A number is an integer or a fraction.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64, kNumber = kInteger | kFraction, kAnyType = 127;

/// Bounds on a length or a count, both included.
struct Count {
  static constexpr std::uint32_t kUnbounded = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t min = 0;
  std::uint32_t max = kUnbounded;

  bool operator==(const Count&) const = default;
};

struct Bound {
  long double value;  ///< holds any 64-bit integer
  bool exclusive = false;
};

using ShapeId = std::size_t;

struct Property {
  std::string name;
  ShapeId shape;
  bool required;
};

struct Constant {
  Types type;
  std::string json;
};

/// A set of JSON values: the union of `alternatives` if there are any, else `constants` if given,
/// else the values of `types` that meet the rest.
struct Shape {
  std::vector<ShapeId> alternatives;
  std::optional<std::vector<Constant>> constants;
  Types types = 0;

  Count length;
  Bound lowest{-std::numeric_limits<long double>::infinity()};
  Bound highest{std::numeric_limits<long double>::infinity()};

  Count item_count;
  std::vector<ShapeId> items;  ///< by position; the last is for all the rest

  std::vector<Property> properties;
  std::optional<ShapeId> other_properties;
};

/// A JSON schema with its references followed and its `allOf`s multiplied out. Where a schema
/// leaves room that a reply has no use for, such as for undeclared properties, this is narrower.
class Schema {
 public:
  static constexpr ShapeId kRoot = 0;

  /// Keywords that cannot be enforced are ignored; if `strict`, they are an error that names them.
  /// The root is limited to `root_types`. Errors call the schema `source`.
  Schema(std::string_view json, std::string_view source, bool strict, Types root_types = kAnyType);

  [[nodiscard]] std::size_t size() const { return shapes_.size(); }
  const Shape& operator[](ShapeId id) const { return shapes_[id]; }

  /// The shapes without alternatives whose union is `id`.
  [[nodiscard]] std::vector<const Shape*> leaves(ShapeId id) const;
  [[nodiscard]] Types types(ShapeId id) const;

 private:
  std::vector<Shape> shapes_;
};

}  // namespace thinbit::grammar
