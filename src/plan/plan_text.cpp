#include "plan/plan_text.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "base/text.h"
#include "plan/walk.h"

namespace reprise::inline plan {
namespace {

std::string size_text(int64_t bytes) {
  if (bytes < 10 << 10) return strf("{} B", bytes);
  if (bytes < 10 << 20) return strf("{:.1f} KiB", static_cast<double>(bytes) / (1 << 10));
  return strf("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

template <typename Items>
std::string total_text(const Items& items, const std::string& noun) {
  int64_t bytes = 0;
  for (const auto& item : items) bytes += item.bytes();
  return strf("{} in {}", size_text(bytes), counted(std::ssize(items), noun));
}

std::string allocation_name(const Slice& slice) {
  if (slice.space == Space::kArena) return "arena";
  if (slice.space == Space::kHostArena) return "host";
  if (slice.space == Space::kCancelFlag) return "cancel";
  if (slice.space == Space::kArgument) return strf("arg{}", slice.index);
  return strf("{}{}", slice.space == Space::kResult ? "result" : "constant", slice.index);
}

std::string slice_text(const Slice& slice) {
  return strf("{}[{}:{}]", allocation_name(slice), slice.offset, slice.offset + slice.bytes);
}

std::string slices_text(const std::vector<Slice>& slices) {
  std::vector<std::string> texts;
  texts.reserve(slices.size());
  for (const Slice& slice : slices) texts.push_back(slice_text(slice));
  return join(texts, " ");
}

// "model.py:12 (jit(step)/sort)"
std::string origin_text(const Origin& origin) {
  if (origin.source.empty() || origin.name.empty()) return origin.source + origin.name;
  return strf("{} ({})", origin.source, origin.name);
}

std::string remark_text(const Remark& remark) {
  const std::string place = origin_text(remark.origin);
  std::string text =
      strf("{}{}{}", remark.subject == Remark::Subject::kLoop ? "The loop" : "The attention",
           place.empty() ? "" : " at ", place);
  if (remark.obstacle.empty()) return text + " is fused.\n";
  text += strf(" {}:\n  {}.\n",
               remark.subject == Remark::Subject::kLoop ? "launches kernels on every turn"
                                                        : "writes its scores to memory",
               remark.obstacle);
  const std::string culprit = origin_text(remark.culprit);
  return culprit.empty() ? text : strf("{}  See {}.\n", text, culprit);
}

class ThunkPrinter {
 public:
  explicit ThunkPrinter(const Plan& plan) : plan_(plan) {}

  void print(const Sequence& sequence) {
    for (size_t i = 0; i < sequence.size(); ++i) {
      const Thunk& thunk = sequence[i];
      const std::string edges = thunk.after.empty() ? "" : " after #" + join(thunk.after, " #");
      line(strf("#{}{}: {}", i, edges, thunk.label));
      ++depth_;
      if (!thunk.origin.name.empty()) line("from " + origin_text(thunk.origin));
      if (!thunk.note.empty()) line("note: " + thunk.note);
      std::visit([&](const auto& work) { print_work(work); }, thunk.work);
      if (!std::holds_alternative<WhileThunk>(thunk.work) &&
          !std::holds_alternative<CaseThunk>(thunk.work)) {
        if (!thunk.reads.empty()) line("reads  " + slices_text(thunk.reads));
        if (!thunk.writes.empty()) line("writes " + slices_text(thunk.writes));
      }
      --depth_;
      ++thunks_;
    }
  }

  const std::string& text() const { return text_; }
  std::string totals() const {
    return strf("{}: {} of {}, {}", counted(thunks_, "thunk"), counted(launches_, "run"),
                counted(std::ssize(plan_.kernels), "kernel"),
                counted(library_calls_, "library call"));
  }

 private:
  void line(const std::string& text) { text_ += strf("{:{}}{}\n", "", 4 * depth_, text); }

  void print_work(const KernelThunk& work) {
    const Kernel& kernel = plan_.kernels[work.kernel];
    const std::string shared =
        kernel.shared_bytes == 0 ? "" : strf(", {} shared", size_text(kernel.shared_bytes));
    const std::string clusters =
        kernel.cluster_blocks == 1 ? "" : strf(", in clusters of {}", kernel.cluster_blocks);
    line(strf("kernel {}: {} of {} threads{}{}{}", kernel.name, counted(kernel.blocks, "block"),
              kernel.threads, shared, clusters, kernel.cooperative ? ", cooperative" : ""));
    ++launches_;
  }

  void print_work(const CopyThunk& work) { line("copy of " + size_text(work.from.bytes)); }

  void print_work(const CallThunk& work) {
    if (const auto* matmul = work.matmul()) print_call(*matmul);
    if (const auto* convolution = work.convolution()) print_call(*convolution, work.algorithm);
    if (const auto* routine = work.routine()) line(routine->str());
    ++library_calls_;
  }

  void print_call(const MatmulProblem& problem) {
    line(strf("matmul {} -> {}: batch {}, m {}, n {}, k {}{}{}{}", dtype_name(problem.input),
              dtype_name(problem.output), problem.batch, problem.m, problem.n, problem.k,
              problem.lhs_transposed ? ", lhs transposed" : "",
              problem.rhs_transposed ? ", rhs transposed" : "",
              problem.allow_tf32 ? ", TF32 allowed" : "") +
         problem.fp8_str() + problem.epilogue.str());
  }

  void print_call(const ConvolutionProblem& problem, const std::string& algorithm) {
    const char* gradient =
        problem.kind == ConvolutionKind::kBackwardData ? "data gradient" : "filter gradient";
    line(strf(
        "convolution {} {}: batch {}, image {}, window {}, stride {}, channels {} -> {}, {}{}",
        problem.kind == ConvolutionKind::kForward ? "forward" : gradient, dtype_name(problem.dtype),
        problem.batch, join(problem.image, "x"), join(problem.window, "x"),
        join(problem.strides, "x"), problem.in_channels, problem.out_channels,
        counted(problem.groups, "group"), problem.allow_tf32 ? ", TF32 allowed" : ""));
    line("by " + algorithm + problem.epilogue.str());
  }

  void print_work(const WhileThunk& work) {
    line(work.trip_count ? strf("repeat {}:", counted(*work.trip_count, "time"))
                         : strf("while {}:", slice_text(work.state)));
    print_nested(work.body);
  }

  void print_work(const CaseThunk& work) {
    for (size_t i = 0; i < work.branches.size(); ++i) {
      line(i + 1 < work.branches.size() ? strf("if {} is {}:", slice_text(work.index), i)
                                        : "otherwise:");
      print_nested(work.branches[i]);
    }
  }

  void print_work(const HostThunk& work) { line(describe(work)); }
  void print_work(const CollectiveThunk& work) { line(describe(work)); }

  void print_nested(const Sequence& sequence) {
    ++depth_;
    print(sequence);
    --depth_;
  }

  const Plan& plan_;
  std::string text_;
  int depth_ = 0;
  int64_t thunks_ = 0;
  int64_t launches_ = 0;
  int64_t library_calls_ = 0;
};

}  // namespace

std::string explain(const Plan& plan) {
  ThunkPrinter printer(plan);
  printer.print(plan.thunks);
  const std::string offloaded =
      plan.host_arena_bytes == 0 ? "" : strf(", {} on the host", size_text(plan.host_arena_bytes));
  std::string paddings;
  for (const Padding& padding : plan.paddings) paddings += describe(padding) + "\n";
  return strf("{}\nmemory: {}, {}, {}, {} in the arena{}\n{}\n{}", printer.totals(),
              total_text(plan.arguments, "argument"), total_text(plan.results, "result"),
              total_text(plan.constants, "constant"), size_text(plan.arena_bytes), offloaded,
              paddings, printer.text());
}

std::string explain_fast_paths(const Plan& plan) {
  if (plan.remarks.empty()) return "The program has no loop and no attention.\n";
  std::vector<Remark> remarks = plan.remarks;
  std::ranges::stable_sort(remarks, {}, [](const Remark& one) { return one.obstacle.empty(); });
  // The layers of a model repeat one remark.
  std::vector<std::pair<const Remark*, int64_t>> distinct;
  for (const Remark& remark : remarks) {
    const auto same = std::ranges::find_if(distinct, [&](const auto& known) {
      const Remark& other = *known.first;
      return other.subject == remark.subject && other.obstacle == remark.obstacle &&
             !other.origin.source.empty() && other.origin.source == remark.origin.source &&
             other.culprit.source == remark.culprit.source;
    });
    ++(same != distinct.end() ? *same : distinct.emplace_back(&remark, 0)).second;
  }
  std::string text;
  for (const auto& [remark, count] : distinct) {
    text += remark_text(*remark);
    if (count > 1) text += strf("  The same goes for {} more from that line.\n", count - 1);
  }
  return text;
}

std::string kernel_source(const Plan& plan) {
  std::string source = plan.prelude;
  for (const Kernel& kernel : plan.kernels) source.append("\n").append(kernel.source);
  return source;
}

}  // namespace reprise::inline plan
