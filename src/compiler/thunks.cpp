#include "compiler/thunks.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/parallel.h"
#include "base/text.h"
#include "compiler/copies.h"
#include "compiler/host_thunks.h"
#include "compiler/occupancy.h"
#include "compiler/step_facts.h"
#include "fusion/stored_values.h"
#include "ir/queries.h"
#include "ir/routine_op.h"
#include "ir/views.h"
#include "kernel/printer.h"
#include "passes/lower/library_ops.h"
#include "passes/patterns/attention/flash_tiles.h"
#include "plan/edges.h"
#include "stages/attend/flash_variants.h"
#include "stages/chains.h"
#include "stages/contract/variants.h"
#include "stages/pipeline/pipeline_variants.h"
#include "stages/reduce/variants.h"
#include "stages/stage_kinds.h"

namespace reprise::compiler {
namespace {

constexpr size_t kOpsNamedInLabel = 6;
// A reduction is tuned if it moves at least a twelfth of its region's bytes.
constexpr int64_t kLeastTunedShare = 12;

int64_t bytes_moved(const Thunk& thunk) {
  int64_t bytes = 0;
  for (const auto* slices : {&thunk.reads, &thunk.writes}) {
    for (const Slice& slice : *slices) bytes += slice.bytes;
  }
  return bytes;
}

// Bytecode has no lines, and the thunk's origin says more than the number of an op.
std::string describe(const Op& op, const Module& module) {
  const bool has_line = op.location.line > 0 && module.places.empty();
  const std::string line = has_line ? strf(" (line {})", op.location.line) : "";
  return strf("{} {}{}", mnemonic(op.kind), op.result()->type.str(), line);
}

std::string describe(const fusion::Step& step, const Module& module) {
  if (step.op != nullptr) return describe(*step.op, module);
  std::vector<std::string> ops;
  size_t count = 0;
  for (const stages::Stage& stage : step.stages) {
    for (const Op* op : stage.ops) {
      if (++count <= kOpsNamedInLabel) ops.push_back(describe(*op, module));
    }
  }
  return join(ops, ", ") + (count > ops.size() ? strf(" and {} more", count - ops.size()) : "");
}

// The one that a profiler names the step after.
const Op& main_op(const fusion::Step& step) {
  if (step.op != nullptr) return *step.op;
  const stages::Stage& stage = step.stages[0];
  if (stage.contraction != nullptr) return *stage.contraction;
  return *(stage.reductions.empty() ? stage.ops.back() : stage.reductions[0]);
}

bool is_needless(const Action& action) {
  return action.step != nullptr && action.step->op == nullptr &&
         std::ranges::all_of(action.step->writes, [](const Value* value) {
           return value->op->attributes.has("unread");
         });
}

class PlanEmitter {
 public:
  PlanEmitter(const stages::PrivateValues& privates, const std::vector<Kernel>& loop_kernels,
              const LibraryChoices& choices, ContractionChoices& contractions, Target& target,
              const Origins& origins)
      : privates_(privates),
        loop_kernels_(loop_kernels),
        choices_(choices),
        contractions_(contractions),
        target_(target),
        origins_(origins) {}

  std::optional<Plan> emit(const RegionBuffers& entry) {
    plan_.arguments = types_of(entry.region->argument_values());
    plan_.results = types_of(entry.region->results);
    plan_.arena_bytes = entry.temporary_bytes;
    plan_.prelude = kernel::kernel_prelude();
    for (const auto& argument : entry.region->arguments) {
      slices_[argument.get()] = {Space::kArgument, argument->index, 0, argument->type.bytes()};
    }
    std::vector<Slice> results;
    for (int i = 0; i < std::ssize(plan_.results); ++i) {
      results.push_back({Space::kResult, i, 0, plan_.results[i].bytes()});
    }
    plan_.thunks = emit_region(entry, 0, results);
    const OccupancyLimit limit(plan_, roles_, target_);
    for (size_t i = 0; i < roles_.size(); ++i) limit.apply(plan_.kernels[i], roles_[i]);
    for (size_t i = 0; i < variants_.size(); ++i) {
      for (Kernel& kernel : variants_[i].variants) limit.apply(kernel, roles_[varied_[i].kernel]);
    }
    const std::vector<int> best = target_.choose_variants(plan_, variants_);
    bool stands = true;
    for (size_t i = 0; i < variants_.size(); ++i) {
      if (best[i] == kRivalIsFaster) {
        contractions_.leave_to_library(*varied_[i].contraction);
        stands = false;
      } else {
        plan_.kernels[varied_[i].kernel] = variants_[i].variants[best[i]];
      }
    }
    if (!stands) return std::nullopt;
    return std::move(plan_);
  }

 private:
  // Each loop or branch that uses a weight has a constant op of its own for it.
  int index_of_constant(const Value& value) {
    const Attributes& attributes = value.op->attributes;
    const Array array = value.type.elements() == 0 ? Array(value.type) : attributes.array("value");
    const auto index = static_cast<int>(plan_.constants.size());
    if (attributes.has("random_state")) {
      plan_.random_state = index;
    } else {
      const std::string_view bytes(reinterpret_cast<const char*>(array.data()), array.bytes());
      const auto [known, is_new] = constant_indices_.emplace(bytes, index);
      if (!is_new) return known->second;
    }
    plan_.constants.push_back(array);
    return index;
  }

  Slice slice_of(const Value* value) {
    if (stages::is_constant_data(value) && !slices_.contains(value)) {
      slices_[value] = {Space::kConstant, index_of_constant(*value), 0, value->type.bytes()};
    }
    return slices_.at(storage_of(value));
  }

  Sequence emit_region(const RegionBuffers& region, int64_t arena_offset,
                       const std::vector<Slice>& destinations) {
    std::vector<Slice> slices;
    for (const Buffer& buffer : region.buffers) {
      if (buffer.home == Buffer::Home::kTemporary && buffer.is_offloaded) {
        slices.push_back({Space::kHostArena, 0, plan_.host_arena_bytes, buffer.bytes});
        plan_.host_arena_bytes += round_up(buffer.bytes, kBufferAlignment);
      } else if (buffer.home == Buffer::Home::kTemporary) {
        slices.push_back({Space::kArena, 0, arena_offset + buffer.place, buffer.bytes});
      } else {
        slices.push_back(buffer.home == Buffer::Home::kOutside ? slice_of(buffer.outside)
                                                               : destinations[buffer.place]);
        // A destination may be lent to a smaller value.
        slices.back().bytes = buffer.bytes;
      }
    }
    // A branch may find a value from outside in its destination, where it is a copy.
    std::vector<std::pair<const Value*, Slice>> shadowed;
    for (const auto& [value, buffer] : region.buffer_of) {
      if (slices_.contains(value)) shadowed.emplace_back(value, slices_[value]);
      slices_[value] = slices[buffer];
    }

    Sequence sequence;
    std::map<int, Share> shares;
    std::vector<Draft> drafts = draft_kernels(region.actions);
    for (const Action& action : region.actions) {
      if (is_needless(action)) continue;
      Thunk thunk;
      for (const int buffer : action.reads) thunk.reads.push_back(slices[buffer]);
      for (const int buffer : action.writes) thunk.writes.push_back(slices[buffer]);
      if (action.step == nullptr) {
        if (thunk.reads[0].bytes == 0) continue;
        thunk.label = "copy";
        thunk.work = CopyThunk{thunk.reads[0], thunk.writes[0]};
      } else if (action.step->op == nullptr) {
        thunk.label = describe(*action.step, origins_.module);
        thunk.work = emit_kernel(*action.step, std::move(drafts[&action - region.actions.data()]));
        add_step_facts(*action.step, thunk);
        Share& share = shares[std::get<KernelThunk>(thunk.work).kernel];
        share = {action.step, share.bytes + bytes_moved(thunk)};
      } else {
        thunk.label = describe(*action.step, origins_.module);
        emit_op(action, slices[action.scratch], thunk);
        thunk.writes.push_back(slices[action.scratch]);
      }
      if (action.step != nullptr) thunk.origin = origins_.of(main_op(*action.step).location);
      sequence.push_back(std::move(thunk));
    }
    for (const auto& [value, slice] : shadowed) slices_[value] = slice;
    if (target_.compares_variants() && fallbacks_ == 0) vary_reductions(sequence, shares);
    pack_copies(sequence, [&](const std::vector<int64_t>& sizes) {
      return add_kernel(stages::generate_copies(sizes, target_.multiprocessors()));
    });
    derive_edges(sequence);
    return sequence;
  }

  // A kernel's steps in one region: one of them, and what all move.
  struct Share {
    const fusion::Step* step = nullptr;
    int64_t bytes = 0;
  };

  // Variants take long to build and gain a few percent, so only a large share of the work has any.
  void vary_reductions(const Sequence& sequence, const std::map<int, Share>& shares) {
    int64_t total = 0;
    for (const Thunk& thunk : sequence) total += bytes_moved(thunk);
    for (const auto& [kernel, share] : shares) {
      const std::vector<stages::Stage>& stages = share.step->stages;
      if (stages.size() > 1 || share.bytes < total / kLeastTunedShare ||
          std::ranges::count(varied_, kernel, &Varied::kernel) > 0)
        continue;
      if (auto problem =
              stages::reduction_variants(stages[0], privates_, target_.multiprocessors())) {
        variants_.push_back(std::move(*problem));
        varied_.push_back({kernel, nullptr});
      }
    }
  }

  void vary_attention(const stages::Stage& stage, int kernel, const ValueSet& fixed) {
    const Op& op = *stage.ops[0];
    const FlashAttention attention = flash_attention_of(op);
    if (attention.tiles.groups == 0) return;
    const auto ranked = passes::rank_flash_tiles(attention, op.operands, target_.machine());
    if (ranked.size() < 2) return;
    variants_.push_back(
        stages::flash_variants(stage, privates_, target_.multiprocessors(), ranked, fixed));
    varied_.push_back({kernel, nullptr});
  }

  // Equal kernels are listed once.
  int add_kernel(Kernel kernel, KernelRole role = KernelRole::kOther) {
    const auto [entry, is_new] =
        kernels_.try_emplace(kernel.name, static_cast<int>(plan_.kernels.size()));
    if (is_new) {
      plan_.kernels.push_back(std::move(kernel));
      roles_.push_back(role);
    }
    return entry->second;
  }

  // What a step of stages becomes.
  struct Draft {
    std::vector<Slice> arguments;
    ValueSet fixed;
    std::vector<stages::Tilings> tilings;
    Kernel kernel;
  };

  // One for each action. Writing the source takes most of the compiler's time, so all cores do it.
  std::vector<Draft> draft_kernels(const std::vector<Action>& actions) {
    std::vector<Draft> drafts(actions.size());
    std::vector<size_t> wanted;
    for (size_t i = 0; i < actions.size(); ++i) {
      if (actions[i].step == nullptr || actions[i].step->op != nullptr || is_needless(actions[i]))
        continue;
      wanted.push_back(i);
      const bool streams = stages::streams(actions[i].step->stages.back());
      for (const Value* value : stages::kernel_arguments(actions[i].step->stages)) {
        const Space space = drafts[i].arguments.emplace_back(slice_of(value)).space;
        if (space == Space::kArgument || space == Space::kConstant ||
            (streams && captured_.contains(storage_of(value)))) {
          drafts[i].fixed.insert(value);
        }
      }
    }
    const int multiprocessors = target_.multiprocessors();
    const Machine machine = target_.machine();
    parallel_for(std::ssize(wanted), [&](int64_t i) {
      Draft& draft = drafts[wanted[i]];
      const std::vector<stages::Stage>& stages = actions[wanted[i]].step->stages;
      if (stages[0].kind == stages::Stage::Kind::kContraction) {
        draft.tilings = stages::rank_tilings(stages, privates_, machine);
      } else if (stages[0].kind == stages::Stage::Kind::kPipelinedDot) {
        draft.tilings = stages::rank_pipelines(stages[0], machine);
      } else {
        draft.kernel = stages::generate_kernel(stages, privates_, multiprocessors, {}, draft.fixed);
        return;
      }
      draft.kernel = stages::generate_kernel(stages, privates_, multiprocessors,
                                             draft.tilings.at(0), draft.fixed);
    });
    return drafts;
  }

  KernelThunk emit_kernel(const fusion::Step& step, Draft draft) {
    const auto known = std::ssize(plan_.kernels);
    KernelThunk thunk{add_kernel(std::move(draft.kernel), role_of(step.stages)),
                      std::move(draft.arguments)};
    if (thunk.kernel < known || !target_.compares_variants()) return thunk;
    if (step.stages[0].kind == stages::Stage::Kind::kFlashAttention && fallbacks_ == 0)
      vary_attention(step.stages[0], thunk.kernel, draft.fixed);
    if (draft.tilings.empty()) return thunk;
    if (step.stages[0].kind == stages::Stage::Kind::kPipelinedDot) {
      variants_.push_back(stages::pipeline_variants(
          step.stages[0], privates_, target_.multiprocessors(), draft.tilings, draft.fixed));
    } else {
      variants_.push_back(stages::contraction_variants(
          step.stages, privates_, target_.multiprocessors(), draft.tilings, draft.fixed));
    }
    contractions_.add_rival(step.stages, variants_.back());
    varied_.push_back({thunk.kernel, step.stages[0].contraction});
    return thunk;
  }

  void emit_op(const Action& action, const Slice& scratch, Thunk& thunk) {
    const Op& op = *action.step->op;
    const auto operand = [&](size_t i) { return slice_of(storage_of(op.operands[i])); };
    std::vector<Sequence> bodies;
    const ValueSet outer = captured_;
    if (op.kind == OpKind::kLoop)
      captured_.insert(action.step->reads.begin(), action.step->reads.end());
    const int is_fallback = op.attributes.has("is_fallback") ? 1 : 0;
    fallbacks_ += is_fallback;
    for (const RegionBuffers& nested : action.regions) {
      bodies.push_back(emit_region(nested, scratch.offset, thunk.writes));
    }
    fallbacks_ -= is_fallback;
    captured_ = outer;
    std::vector<Slice> read_only;
    for (size_t i = overwritten_operands(op); i < op.operands.size(); ++i)
      read_only.push_back(operand(i));
    if (op.attributes.has("note")) thunk.note = op.attributes.text("note");
    if (op.kind == OpKind::kLoopKernel) {
      KernelThunk call{add_kernel(loop_kernels_[op.attributes.integer("kernel")]), thunk.writes};
      call.arguments.insert(call.arguments.end(), read_only.begin(), read_only.end());
      call.arguments.push_back({Space::kCancelFlag, 0, 0, 4});
      thunk.work = std::move(call);
      thunk.flops = op.attributes.integer("flops");
    } else if (op.kind == OpKind::kMove) {
      thunk.work = CopyThunk{operand(0), thunk.writes[0]};
    } else if (const std::optional<LibraryProblem> problem = passes::library_problem(op)) {
      thunk.work =
          CallThunk{*problem, read_only, thunk.writes, scratch, choices_.at(*problem).algorithm};
    } else if (op.kind == OpKind::kRoutine) {
      thunk.work = CallThunk{routine_of(op), read_only, thunk.writes, scratch};
    } else if (op.kind == OpKind::kCollective) {
      const CollectiveThunk work = collective_thunk(op, operand(0), thunk.writes[0]);
      thunk.work = work;
      thunk.reads = {work.operand};  // Its token would tie it to whichever kernel makes that.
    } else if (has_trait(op.kind, kEffect)) {
      std::vector<Slice> operands(op.operands.size());
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = operand(i);
      HostThunk work = host_thunk(op, std::move(operands), thunk.writes);
      work.site = custom_calls_++;
      thunk.work = std::move(work);
    } else if (op.kind == OpKind::kCase) {
      thunk.work = CaseThunk{std::move(bodies), operand(0)};
    } else if (is_counted(op)) {
      const Slice counter{Space::kArena, 0, scratch.offset + action.regions[0].temporary_bytes, 8};
      thunk.work = WhileThunk{std::move(bodies[0]), counter, trip_count(op)};
    } else {
      thunk.work = WhileThunk{std::move(bodies[0]), thunk.writes[0], std::nullopt};
    }
  }

  const stages::PrivateValues& privates_;
  const std::vector<Kernel>& loop_kernels_;
  const LibraryChoices& choices_;
  ContractionChoices& contractions_;
  Target& target_;
  const Origins& origins_;
  int custom_calls_ = 0;
  // Among the enclosing ops. They run too seldom to be worth tuning.
  int fallbacks_ = 0;
  // What the enclosing loops read from outside. A loop starts only when all of that is written.
  ValueSet captured_;
  Plan plan_;
  // For each of its kernels.
  std::vector<KernelRole> roles_;
  std::vector<KernelProblem> variants_;
  struct Varied {
    int kernel;
    const Op* contraction;
  };
  // For each of those.
  std::vector<Varied> varied_;
  std::unordered_map<const Value*, Slice> slices_;
  // By their bytes, which the plan keeps alive.
  std::unordered_map<std::string_view, int> constant_indices_;
  std::unordered_map<std::string, int> kernels_;
};

}  // namespace

std::optional<Plan> emit_plan(const RegionBuffers& entry, const stages::PrivateValues& privates,
                              const std::vector<Kernel>& loop_kernels,
                              const LibraryChoices& choices, ContractionChoices& contractions,
                              Target& target, const Origins& origins) {
  return PlanEmitter(privates, loop_kernels, choices, contractions, target, origins).emit(entry);
}

}  // namespace reprise::compiler
