#include "compiler/loops/rung_text.h"

#include <array>

#include "base/text.h"

namespace reprise::compiler {

std::string name_of(const kernel::Geometry& geometry) {
  constexpr std::array kTeams = {"threads", "warps", "blocks", "clusters", "grids"};
  const std::string teams =
      strf("loop on {} {}", geometry.groups(), kTeams[static_cast<size_t>(geometry.scope)]);
  return geometry.scope == kernel::Scope::kThread
             ? teams
             : strf("{} of {} threads", teams, geometry.blocks * geometry.threads);
}

std::string describe(const kernel::KernelProgram& program) {
  const kernel::Geometry& geometry = program.geometry;
  const std::string block = strf("{} threads", geometry.threads);
  const std::array teams = {std::string("a thread"), std::string("a warp"), "a block of " + block,
                            strf("a cluster of {} blocks of {}", geometry.blocks, block),
                            strf("a grid of {} blocks of {}", geometry.blocks, block)};
  std::string text = "one kernel: " + teams[static_cast<size_t>(geometry.scope)];
  if (geometry.groups() > 1) text += strf(" for each of {} groups of lanes", geometry.groups());
  if (geometry.scope == kernel::Scope::kThread) return text;
  int barriers = 0;
  int exchanges = 0;
  for (const kernel::Task& outer : program.tasks) {
    for (const kernel::Tasks& body : outer.bodies) {
      kernel::for_each_task(body, [&](const kernel::Task& task) {
        barriers += task.wait == kernel::Task::Wait::kBlock ? 1 : 0;
        exchanges +=
            task.wait == kernel::Task::Wait::kTeam || task.kind == kernel::Task::Kind::kExchange
                ? 1
                : 0;
      });
    }
  }
  return text + strf(", with {} bytes of shared memory, {} block barriers{}", program.shared_bytes,
                     barriers, geometry.blocks > 1 ? strf(" and {} exchanges", exchanges) : "");
}

}  // namespace reprise::compiler
