#pragma once

#include <string>
#include <utility>
#include <vector>

#include "codegen/stage_writer.h"

namespace reprise {

// The definitions of a kernel's stages. Equal stages share one.
class StageFunctions {
 public:
  // `leading` are the parameters before the pointers.
  explicit StageFunctions(std::string leading) : leading_(std::move(leading)) {}

  // The name of a function or, for a stage with members, of a struct: an object of it is called
  // like the function, after its methods early0, early1 ...
  std::string name_of(const StageCode& code);
  std::string definitions() const;

 private:
  std::string leading_;
  // What comes before and after each name.
  std::vector<std::pair<std::string, std::string>> functions_;
};

}  // namespace reprise
