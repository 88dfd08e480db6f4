#include "pjrt/sharded_signature.h"

#include <algorithm>

#include "base/text.h"

namespace reprise::pjrt {
namespace {

// As XLA writes it: the partitions tile by tile, with one more axis for those that share a tile.
std::string hlo_sharding(const std::optional<Sharding>& sharding) {
  if (!sharding || sharding->is_replicated()) return "{replicated}";
  const Dims& held = sharding->held;
  Dims partitions = iota_dims(std::ssize(held));
  std::ranges::stable_sort(partitions, {}, [&](int64_t partition) { return held[partition]; });
  const int64_t copies = std::ssize(held) / product(sharding->tiles);
  return strf("{{devices=[{}{}]{}{}}}", join(sharding->tiles, ","),
              copies > 1 ? strf(",{}", copies) : "", join(partitions, ","),
              copies > 1 ? " last_tile_dim_replicate" : "");
}

}  // namespace

std::string sharded_signature(const Module& module) {
  const Region& body = module.entry().body;
  std::vector<std::string> arguments;
  std::vector<std::string> argument_shardings;
  for (const auto& argument : body.arguments) {
    arguments.push_back(strf("%arg{}: {}", argument->index, argument->type.str()));
    argument_shardings.push_back(
        strf("\"{}\"", hlo_sharding(module.argument_shardings[argument->index])));
  }
  std::string ops;
  std::vector<std::string> results;
  std::vector<std::string> types;
  std::vector<std::string> result_shardings;
  for (size_t i = 0; i < body.results.size(); ++i) {
    results.push_back(strf("%{}", i));
    types.push_back(body.results[i]->type.str());
    result_shardings.push_back(hlo_sharding(module.result_shardings[i]));
    ops += strf("    %{} = stablehlo.custom_call @compiled_by_reprise() : () -> {}\n", i, types[i]);
  }
  // XLA gives an empty tuple one sharding.
  if (results.empty()) result_shardings.push_back(hlo_sharding({}));
  const std::string output = join(result_shardings, ", ");
  return strf(
      "module @main attributes {{mhlo.spmd_output_sharding = \"{}\", "
      "mhlo.spmd_parameters_shardings = [{}]}} {{\n"
      "  func.func @main({}) -> ({}) {{\n{}    \"func.return\"({}) : ({}) -> ()\n  }}\n}}\n",
      results.size() == 1 ? output : strf("{{{}}}", output), join(argument_shardings, ", "),
      join(arguments, ", "), join(types, ", "), ops, join(results, ", "), join(types, ", "));
}

}  // namespace reprise::pjrt
