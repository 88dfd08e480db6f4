#include "base/debug_options.h"

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

// `names` are in the order of the enum.
template <typename Choice>
Choice debug_choice(const std::string& option, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, option.substr(option.find('=') + 1));
  if (found == names.end()) {
    throw InputError(strf("REPRISE_DEBUG has '{}': expected one of {}", option, join(names, ", ")));
  }
  return static_cast<Choice>(found - names.begin());
}

}  // namespace

DebugOptions DebugOptions::parse(std::string_view text) {
  DebugOptions options;
  std::istringstream list{std::string(text)};
  for (std::string option; std::getline(list, option, ',');) {
    if (option.starts_with("loop_rung=")) {
      options.loop_rung =
          debug_choice<LoopRung>(option, {"auto", "thread", "block", "cluster", "grid", "graph"});
    } else if (option.starts_with("contractions=")) {
      options.contractions =
          debug_choice<Contractions>(option, {"auto", "library", "generated", "flash"});
    } else if (option == "old_gpu") {
      options.old_gpu = true;
    } else if (option == "like_a_gpu") {
      options.like_a_gpu = true;
    } else if (option == "verify_passes") {
      options.verify_passes = true;
    } else {
      throw InputError(
          strf("REPRISE_DEBUG has '{}': expected loop_rung=, contractions=, old_gpu, like_a_gpu or "
               "verify_passes",
               option));
    }
  }
  return options;
}

DebugOptions DebugOptions::from_environment() {
  return parse(environment_variable("REPRISE_DEBUG").value_or(""));
}

}  // namespace reprise
