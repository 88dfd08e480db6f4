#include "codegen/stage_functions.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

std::string StageFunctions::name_of(const StageCode& code) {
  std::pair<std::string, std::string> function{
      "RP_STAGE void", strf("({}, {}) {{\n{}}}\n", leading_, code.parameters, code.body)};
  if (!code.members.empty()) {
    std::string methods;
    for (size_t i = 0; i < code.early.size(); ++i) {
      const EarlyCode& early = code.early[i];
      if (early.registers == 0) continue;
      methods += strf("RP_METHOD void early{}({}{}) {{\n{}}}\n", i, leading_, early.parameters,
                      early.body);
    }
    function = {"struct", strf(" {{\n{}{}RP_METHOD void operator(){}}};\n", code.members, methods,
                               function.second)};
  }
  const auto number = std::ranges::find(functions_, function) - functions_.begin();
  if (number == std::ssize(functions_)) functions_.push_back(std::move(function));
  return strf("stage{}", number);
}

std::string StageFunctions::definitions() const {
  std::string text;
  for (size_t i = 0; i < functions_.size(); ++i) {
    text += strf("{} stage{}{}", functions_[i].first, i, functions_[i].second);
  }
  return text;
}

}  // namespace reprise
