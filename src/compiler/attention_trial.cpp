#include "compiler/attention_trial.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/compiler.h"
#include "ir/printer.h"

namespace reprise::compiler {
namespace {

constexpr const char* kLibraryWay = "cudnn attention";
constexpr const char* kOwnWay = "flash attention";

}  // namespace

bool library_attends_sooner(Region alone, bool by_estimate, Target& target) {
  PlanProblem problem{.text = print(alone),
                      .inputs = types_of(alone.argument_values()),
                      .outputs = types_of(alone.results),
                      .ways = {kOwnWay, kLibraryWay}};
  if (by_estimate) std::ranges::reverse(problem.ways);
  problem.name = strf("attention {} -> {}", print(problem.inputs), print(problem.outputs));
  Module module{.file = "attention"};
  module.functions.push_back({module.entry_name, std::move(alone)});
  problem.compile = [&](const std::string& way, Target& untuned) {
    return compile(module, untuned, {.attends_by_library = way == kLibraryWay});
  };
  return target.choose_way(problem) == kLibraryWay;
}

}  // namespace reprise::compiler
