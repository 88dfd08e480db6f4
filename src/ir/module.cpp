#include "ir/module.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/dynamic_ops.h"
#include "ir/queries.h"

namespace reprise::inline ir {
namespace {

Values borrow(const std::vector<std::unique_ptr<Value>>& owned) {
  Values values;
  values.reserve(owned.size());
  for (const auto& value : owned) values.push_back(value.get());
  return values;
}

bool has_static_shapes(const Region& region) {
  const auto known = [](const auto& value) { return value->type.is_static(); };
  return std::ranges::all_of(region.arguments, known) &&
         std::ranges::all_of(region.ops, [&](const auto& op) {
           return !takes_shapes(*op) && std::ranges::all_of(op->results, known) &&
                  std::ranges::all_of(op->regions, has_static_shapes);
         });
}

}  // namespace

Value* Region::add_argument(TensorType type) {
  const int index = static_cast<int>(arguments.size());
  arguments.push_back(std::make_unique<Value>(Value{std::move(type), nullptr, index, {}}));
  return arguments.back().get();
}

Op* Region::append(OpKind kind, Values operands, const std::vector<TensorType>& result_types,
                   Attributes attributes, Location location) {
  Op* op = ops.emplace_back(std::make_unique<Op>()).get();
  op->kind = kind;
  op->operands = std::move(operands);
  op->attributes = std::move(attributes);
  op->location = location;
  for (const TensorType& type : result_types) op->add_result(type);
  return op;
}

Values Region::argument_values() const { return borrow(arguments); }

Value* Op::add_result(TensorType type) {
  const int index = static_cast<int>(results.size());
  return results.emplace_back(std::make_unique<Value>(Value{std::move(type), this, index, {}}))
      .get();
}

Values Op::result_values() const { return borrow(results); }

const Function* Module::find(std::string_view name) const {
  for (const Function& function : functions) {
    if (function.name == name) return &function;
  }
  return nullptr;
}

const Function& Module::entry() const {
  const Function* function = find(entry_name);
  if (function == nullptr) throw InputError(strf("{}: no function named @{}", file, entry_name));
  return *function;
}

bool Module::is_static() const {
  return std::ranges::all_of(
      functions, [](const Function& function) { return has_static_shapes(function.body); });
}

void Module::drop_unused_functions() {
  std::unordered_map<std::string, const Function*> unused;
  for (const Function& function : functions) unused[function.name] = &function;
  const std::function<void(const std::string&)> use = [&](const std::string& name) {
    const auto found = unused.extract(name);
    if (!found) return;
    for_each_op(found.mapped()->body, [&](const Op& op) {
      if (op.kind == OpKind::kCall) use(op.attributes.text("callee"));
    });
  };
  use(entry_name);
  std::erase_if(functions, [&](const Function& one) { return unused.contains(one.name); });
}

std::string Module::where(Location location) const {
  if (location.line > 0 && location.line <= std::ssize(places)) return places[location.line - 1];
  return location.line == 0 ? file : strf("{}:{}:{}", file, location.line, location.column);
}

std::vector<TensorType> types_of(const Values& values) {
  std::vector<TensorType> types;
  types.reserve(values.size());
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

}  // namespace reprise::inline ir
