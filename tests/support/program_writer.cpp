#include "support/program_writer.h"

#include <utility>

#include "base/text.h"

namespace reprise {
namespace {

std::string type_list(const Tensors& tensors) {
  Strings types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type.str());
  return join(types, ", ");
}

std::string declarations(const Tensors& tensors) {
  Strings items;
  for (const Tensor& tensor : tensors) items.push_back(tensor.name + ": " + tensor.type.str());
  return join(items, ", ");
}

}  // namespace

std::string array_attribute(const std::string& name, const Dims& values) {
  return strf("{} = array<i64{}{}>", name, values.empty() ? "" : ": ", join(values, ", "));
}

std::string integer_attribute(const std::string& name, int64_t value) {
  return strf("{} = {} : i64", name, value);
}

std::string list_field(const std::string& name, const Dims& values) {
  return strf("{} = [{}]", name, join(values, ", "));
}

std::string padding_attribute(const Dims& low, const Dims& high) {
  Strings pairs;
  for (size_t i = 0; i < low.size(); ++i) pairs.push_back(strf("[{}, {}]", low[i], high[i]));
  return strf("padding = dense<{}> : tensor<{}x2xi64>",
              low.empty() ? "" : strf("[{}]", join(pairs, ", ")), low.size());
}

Tensor ProgramWriter::argument(const Array& value, double bound) {
  parameters_.push_back({strf("%arg{}", arguments_.size()), value.type(), bound});
  arguments_.push_back(value);
  return parameters_.back();
}

std::string ProgramWriter::use(const Tensors& operands) {
  Strings names;
  for (const Tensor& operand : operands) {
    used_.insert(operand.name);
    names.push_back(operand.name);
  }
  return join(names, ", ");
}

Tensors ProgramWriter::op(const std::string& name, const Tensors& operands, Tensors results,
                          const Strings& attributes, const Strings& regions) {
  const std::string stem = strf("%{}", next_name_++);
  const bool several = results.size() > 1;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].name = several ? strf("{}#{}", stem, i) : stem;
  }
  text_ += indent();
  if (!results.empty()) text_ += several ? strf("{}:{} = ", stem, results.size()) : stem + " = ";
  text_ += strf("\"{}{}\"({})", name.find('.') == std::string::npos ? "stablehlo." : "", name,
                use(operands));
  if (!attributes.empty()) text_ += strf(" <{{{}}}>", join(attributes, ", "));
  if (!regions.empty()) text_ += strf(" ({})", join(regions, ", "));
  text_ += strf(" : ({}) -> {}\n", type_list(operands),
                results.size() != 1 ? strf("({})", type_list(results)) : type_list(results));
  return results;
}

Tensor ProgramWriter::op(const std::string& name, const Tensors& operands, const TensorType& type,
                         double bound, const Strings& attributes, const Strings& regions) {
  return op(name, operands, Tensors{{"", type, bound}}, attributes, regions)[0];
}

Tensor ProgramWriter::compare(const std::string& direction, const Tensor& x, const Tensor& y,
                              bool total_order) {
  Strings attributes = {
      strf("comparison_direction = #stablehlo<comparison_direction {}>", direction)};
  if (total_order) attributes.emplace_back("compare_type = #stablehlo<comparison_type TOTALORDER>");
  return op("compare", {x, y}, {DType::kBool, x.dims()}, 1, attributes);
}

std::string ProgramWriter::region(Tensors arguments,
                                  const std::function<Tensors(const Tensors&)>& body) {
  for (Tensor& argument : arguments) argument.name = strf("%a{}", next_name_++);
  std::string outer = std::exchange(text_, "{\n");
  if (!arguments.empty()) text_ += strf("{}^bb0({}):\n", indent(), declarations(arguments));
  ++depth_;
  const Tensors results = body(arguments);
  text_ +=
      strf("{}\"stablehlo.return\"({}) : ({}) -> ()\n", indent(), use(results), type_list(results));
  --depth_;
  return std::exchange(text_, std::move(outer)) + indent() + "}";
}

TestProgram ProgramWriter::finish(const Tensors& results) {
  const std::string types = type_list(results);
  return {strf("func.func @main({}) -> ({}) {{\n{}  return {} : {}\n}}\n",
               declarations(parameters_), types, text_, use(results), types),
          arguments_};
}

}  // namespace reprise
