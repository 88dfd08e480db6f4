#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "base/origin.h"
#include "base/tensor_type.h"
#include "ir/attributes.h"
#include "ir/op_table.h"
#include "ir/sharding.h"

namespace reprise::inline ir {

struct Op;

// A place in the program's file, counted from 1. Line 0 means unknown.
struct Location {
  int line = 0;
  int column = 0;
  // Of an op that inline_calls has taken from a function: which call that was, from 1.
  int call = 0;

  bool operator==(const Location&) const = default;
};

struct Value {
  TensorType type;
  // Null for an argument of a region.
  Op* op = nullptr;
  // The position among the op's results or the region's arguments.
  int index = 0;
  // As the file spells it ("%12#1"); empty for a value that a pass made.
  std::string name;
};

using Values = std::vector<Value*>;
using ValueList = std::vector<const Value*>;
using ValueSet = std::unordered_set<const Value*>;

// One block of ops in an order in which they can run. Its ops may use values of enclosing regions.
struct Region {
  std::vector<std::unique_ptr<Value>> arguments;
  std::vector<std::unique_ptr<Op>> ops;
  Values results;

  Value* add_argument(TensorType type);
  Op* append(OpKind kind, Values operands, const std::vector<TensorType>& result_types,
             Attributes attributes = {}, Location location = {});
  Values argument_values() const;
};

// Operands and regions are in the order of the StableHLO specification, with tuples flattened.
// ir/effects.h describes the ops that have side effects.
struct Op {
  OpKind kind = OpKind::kConstant;
  Values operands;
  std::vector<std::unique_ptr<Value>> results;
  Attributes attributes;
  std::vector<Region> regions;
  Location location;

  Value* result(size_t i = 0) const { return results[i].get(); }
  Values result_values() const;
  Value* add_result(TensorType type);
};

struct Function {
  std::string name;
  Region body;
  Location location;
};

struct Module {
  // Names the program in messages.
  std::string file;
  std::vector<Function> functions;
  std::string entry_name = "main";
  // Empty, or what the program calls each argument of the entry function. A name may be empty.
  std::vector<std::string> argument_names;
  // Empty, or what it calls each dynamic dimension of those arguments and then of the results, such
  // as "b" or "2*b + 1".
  std::vector<std::string> dimension_names;
  // Empty, or for each argument that the caller gives up, the result that may take its buffer, or
  // -1 for any.
  std::vector<std::optional<int64_t>> donations;
  // Those of the entry function's arguments and results that are in the host's pinned memory.
  Dims arguments_on_host;
  Dims results_on_host;
  // For a file without lines: what each Location::line stands for, from line 1 on.
  std::vector<std::string> places;
  // One for each place.
  std::vector<Origin> origins;
  DeviceGrid grid;
  // Empty, or for each argument and result of the entry function, how the partitions share it.
  // Nothing leaves that to the compiler.
  std::vector<std::optional<Sharding>> argument_shardings;
  std::vector<std::optional<Sharding>> result_shardings;
  // Not empty if XLA has partitioned it, so that it is the program of one device already: MHLO's
  // attributes of a module that say how its arguments and results are sharded, as text.
  std::string spmd_shardings;

  const Function* find(std::string_view name) const;
  const Function& entry() const;
  // False while a type has a dynamic dimension or an op takes its shape from operands. Such a
  // module is not fully verified, and goes through refine_shapes before anything else.
  bool is_static() const;
  // Those that the entry function does not lead to, such as the decomposition of a known composite.
  void drop_unused_functions();
  // "file:line:column"
  std::string where(Location location) const;
};

std::vector<TensorType> types_of(const Values& values);

}  // namespace reprise::inline ir
