#include "device/cuda/graph_builder.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/capture.h"
#include "device/cuda/unrolling.h"
#include "plan/edges.h"

namespace reprise::cuda {
namespace {

// Beyond this many edges between two sets of nodes, one node goes between them.
constexpr int64_t kMostCrossingEdges = 256;

struct Node {
  CUgraphNode handle = nullptr;
  // In order of creation, so that a plan always gives the same graph.
  int64_t number = 0;
  // Whether a kernel that waits may be started before this node ends.
  bool allows_early_start = false;
};

// The nodes whose end is the end of some work, each once.
using Frontier = std::vector<Node>;

void merge_into(Frontier& frontier, const Frontier& more) {
  frontier.insert(frontier.end(), more.begin(), more.end());
}

// By handle: a library that forks its own streams may end on a node that it did not make.
Frontier without_repeats(Frontier frontier) {
  std::ranges::sort(frontier, {}, &Node::number);
  std::unordered_set<CUgraphNode> seen;
  Frontier distinct;
  for (const Node& node : frontier) {
    if (seen.insert(node.handle).second) distinct.push_back(node);
  }
  return distinct;
}

std::vector<CUgraphNode> handles_of(const Frontier& frontier) {
  std::vector<CUgraphNode> handles;
  handles.reserve(frontier.size());
  for (const Node& node : frontier) handles.push_back(node.handle);
  return handles;
}

// Each `add` puts work into a graph behind a frontier, and returns the frontier behind that work.
class GraphBuilder {
 public:
  GraphBuilder(const PlanResources& ingredients, const Bindings& bindings,
               const CudaOptions& options, CapturedCollectives& collectives, BuiltGraph& built)
      : parts_(ingredients),
        bindings_(bindings),
        options_(options),
        collectives_(collectives),
        built_(built) {}

  // Into an empty graph. It does not stay empty: drivers differ on whether a body may.
  void fill(CUgraph graph, const Sequence& sequence) {
    if (add(graph, {}, sequence).empty()) add_service(graph, {}, parts_.services.nothing, {});
  }

 private:
  // In a later trip, a thunk waits only for what it needs of the trip before.
  Frontier add(CUgraph graph, Frontier entry, const Sequence& sequence, int64_t trips = 1) {
    if (sequence.empty() || trips == 0) return entry;
    const int64_t roots =
        std::ranges::count_if(sequence, [](const Thunk& thunk) { return thunk.after.empty(); });
    if (roots > 1 && entry.size() > 1 && roots * std::ssize(entry) > kMostCrossingEdges) {
      entry = add_service(graph, entry, parts_.services.nothing, {});
    }

    const auto count = static_cast<int>(sequence.size());
    const auto later_trip =
        trips > 1 ? edges_across_trips(sequence) : std::vector<std::vector<int>>();
    std::vector<Frontier> ends;
    std::vector<bool> followed(count * trips);
    int last_cooperative = -1;
    for (int position = 0; position < count * trips; ++position) {
      const Thunk& thunk = sequence[position % count];
      std::vector<int> after = position < count ? thunk.after : later_trip[position % count];
      for (int& earlier : after) earlier += position / count * count;
      if (options_.serial && position > 0) after = {position - 1};
      Frontier before;
      for (const int earlier : after) {
        expect(earlier >= 0 && earlier < position, "a thunk waits for one that is not earlier");
        merge_into(before, ends[earlier]);
        followed[earlier] = true;
      }
      before = after.empty() ? entry : without_repeats(before);
      // Two grids that were each half resident would wait for ever.
      if (is_cooperative(parts_.plan, thunk)) {
        if (last_cooperative >= 0) {
          merge_into(before, ends[last_cooperative]);
          before = without_repeats(before);
        }
        last_cooperative = position;
      }
      ends.push_back(add_thunk(graph, before, thunk));
    }

    Frontier exit;
    for (size_t i = 0; i < ends.size(); ++i) {
      if (!followed[i]) merge_into(exit, ends[i]);
    }
    return without_repeats(exit);
  }

  Frontier add_thunk(CUgraph graph, const Frontier& before, const Thunk& thunk) {
    current_ = &thunk;
    return std::visit([&](const auto& work) { return add(graph, before, work); }, thunk.work);
  }

  Frontier add(CUgraph graph, const Frontier& before, const KernelThunk& thunk) {
    const Kernel& kernel = parts_.plan.kernels.at(thunk.kernel);
    if (kernel.blocks == 0) return before;
    try {
      return add_own_kernel(graph, before);
    } catch (const DeviceLost&) {
      throw;
    } catch (const RunError& error) {
      throw RunError(strf("{}: {}", describe(kernel), error.what()));
    }
  }

  // A kernel, because a memcpy node would break the chain of dependent launches.
  Frontier add(CUgraph graph, const Frontier& before, const CopyThunk& /*thunk*/) {
    return add_own_kernel(graph, before);
  }

  Frontier add_own_kernel(CUgraph graph, const Frontier& before) {
    Launch launch;
    launch.set(parts_, *current_, bindings_);
    Frontier end = add_kernel(graph, before, launch);
    built_.nodes.push_back({end[0].handle, current_});
    return end;
  }

  Frontier add(CUgraph graph, const Frontier& before, const HostThunk& thunk) {
    // In the primary context, which is all that a user's code can be expected to know.
    if (thunk.is_captured) {
      return add_captured(
          graph, before,
          [&](CUstream stream) { bindings_.calls->capture(thunk, bindings_, stream); }, true);
    }
    if (!built_.mailbox) built_.mailbox = std::make_unique<Mailbox>(parts_.context);
    Launch launch = built_.mailbox->exchange(thunk, bindings_, parts_.services);
    Frontier end = add_kernel(graph, before, launch);
    // The host may write to the GPU's memory until this kernel ends.
    end[0].allows_early_start = false;
    return end;
  }

  Frontier add(CUgraph graph, const Frontier& before, const CallThunk& thunk) {
    if (const Routine* routine = thunk.routine()) {
      expect(routine->can_be_captured(), "a graph cannot hold a call of cuSOLVER");
      if (const Graph model = populated(thunk)) return add_copies_of(graph, before, model.get());
      return add_captured(
          graph, before, [&](CUstream stream) { parts_.routines.issue(thunk, bindings_, stream); });
    }
    const LibraryCall& call = parts_.libraries.prepare(*thunk.problem(), thunk.algorithm);
    expect(thunk.scratch.bytes >= call.scratch_bytes, "a library call has too little scratch");
    for_each_operand(*current_, [](const Slice& slice) {
      expect(slice.offset % kBufferAlignment == 0, "a library call has a misaligned operand");
    });
    const LibraryOperands operands = operands_of(thunk, bindings_);
    if (call.populate) {
      const auto held = parts_.context.hold_capture_stream();
      const Graph model = graph_of_one_kernel([&](CUgraph own) { call.populate(operands, own); });
      return add_copy_of(graph, before, nodes_of(model.get())[0]);
    }
    return add_captured(
        graph, before, [&](CUstream stream) { call.issue(operands, stream); },
        call.is_captured_in_primary_context);
  }

  // Null for a routine that must be captured.
  Graph populated(const CallThunk& thunk) const {
    Graph model = empty_graph();
    const auto held = parts_.context.hold_capture_stream();
    return parts_.routines.populate(thunk, bindings_, model.get()) ? std::move(model) : Graph();
  }

  // One after another.
  Frontier add_copies_of(CUgraph graph, Frontier frontier, CUgraph model) {
    for (CUgraphNode node : nodes_in_order(model)) {
      CUgraphNodeParams parameters = blank_parameters(node_type(node));
      if (parameters.type == CU_GRAPH_NODE_TYPE_KERNEL) {
        frontier = add_copy_of(graph, frontier, node);
      } else if (parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
        REPRISE_CU(cuGraphChildGraphNodeGetGraph, node, &parameters.graph.graph);
        frontier = add_copies_of(graph, frontier, parameters.graph.graph);
      } else if (parameters.type != CU_GRAPH_NODE_TYPE_EMPTY) {
        parameters = transfer_parameters(node, parts_.context.handle());
        if (const auto fill = as_fill(parameters)) parameters = *fill;
        frontier = {add_node(graph, frontier, parameters, false)};
      }
    }
    return frontier;
  }

  // Not as a child graph, which would hide the kernel from profiles and from dependent launch.
  Frontier add_copy_of(CUgraph graph, const Frontier& before, CUgraphNode kernel) {
    CUDA_KERNEL_NODE_PARAMS model{};
    REPRISE_CU(cuGraphKernelNodeGetParams, kernel, &model);
    const std::vector<CUgraphNode> after = handles_of(before);
    CUgraphNode copy = nullptr;
    REPRISE_CU(cuGraphAddKernelNode, &copy, graph, after.empty() ? nullptr : after.data(),
               after.size(), &model);
    CUkernelNodeAttrValue value{};
    REPRISE_CU(cuGraphKernelNodeGetAttribute, kernel, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
               &value);
    if (value.clusterDim.x > 0) {
      REPRISE_CU(cuGraphKernelNodeSetAttribute, copy, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                 &value);
    }
    REPRISE_CU(cuGraphKernelNodeGetAttribute, kernel, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
    if (value.cooperative != 0) {
      REPRISE_CU(cuGraphKernelNodeSetAttribute, copy, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
    }
    if (parts_.traced) built_.nodes.push_back({copy, current_});
    return {{copy, ++nodes_, true}};
  }

  Frontier add(CUgraph graph, const Frontier& before, const CollectiveThunk& thunk) {
    return add_child(graph, before, collectives_.graph_for(thunk, bindings_));
  }

  Frontier add_child(CUgraph graph, const Frontier& before, CUgraph model) {
    CUgraphNodeParams parameters = blank_parameters(CU_GRAPH_NODE_TYPE_GRAPH);
    parameters.graph.graph = model;
    built_.has_children = true;
    return {add_node(graph, before, parameters, false)};
  }

  // Another thread, or a user's function itself, may break a capture in the primary context.
  Frontier add_captured_apart(CUgraph graph, const Frontier& before, CUstream stream,
                              const std::function<void(CUstream)>& issue_on) {
    const Graph model = capture_alone(stream, [&] { issue_on(stream); });
    const std::vector<CUgraphNode> nodes = nodes_of(model.get());
    if (nodes.empty()) return before;
    const bool is_one_kernel =
        nodes.size() == 1 && node_type(nodes[0]) == CU_GRAPH_NODE_TYPE_KERNEL;
    return is_one_kernel ? add_copy_of(graph, before, nodes[0])
                         : add_child(graph, before, model.get());
  }

  Frontier add_captured(CUgraph graph, const Frontier& before,
                        const std::function<void(CUstream)>& issue_on, bool in_primary = false) {
    CUstream stream =
        in_primary ? parts_.context.primary_capture_stream() : parts_.context.capture_stream();
    const auto held = parts_.context.hold_capture_stream();
    if (stream == parts_.context.primary_capture_stream())
      return add_captured_apart(graph, before, stream, issue_on);
    const std::vector<CUgraphNode> after = handles_of(before);
    const std::vector<CUgraphNode> last =
        capture_into(graph, after, stream, [&] { issue_on(stream); });
    for (CUgraphNode node : nodes_between(after, last)) {
      move_to_context(node, parts_.context.handle());
      if (parts_.traced) built_.nodes.push_back({node, current_});
    }
    Frontier end;
    for (CUgraphNode node : last) {
      end.push_back({node, ++nodes_, node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL});
    }
    return without_repeats(end);
  }

  // A handle's default applies once per launch, not per entry, so a kernel sets it every time.
  Frontier add(CUgraph graph, const Frontier& before, const WhileThunk& thunk) {
    if (thunk.trip_count) return add_counted_loop(graph, before, thunk, *thunk.trip_count);
    const uint64_t handle = create_handle(graph);
    const auto test = [&](CUgraph where, const Frontier& after) {
      return add_service(where, after, parts_.services.test_flag,
                         {handle, address(thunk.state), cancel_flag()});
    };
    const auto loop =
        add_conditional(graph, test(graph, before), handle, CU_GRAPH_COND_TYPE_WHILE, 1);
    test(loop.bodies[0], add(loop.bodies[0], {}, thunk.body));
    return loop.end;
  }

  Frontier add_counted_loop(CUgraph graph, Frontier frontier, const WhileThunk& thunk,
                            int64_t trip_count) {
    const Unrolling shape = choose_unrolling(thunk.body, trip_count);
    // The body's kernels may load what the loop captures before they wait.
    for (Node& node : frontier) node.allows_early_start = false;
    if (shape.turns > 0) {
      const uint64_t handle = create_handle(graph);
      const uint64_t counter = address(thunk.state);
      frontier = add_service(graph, frontier, parts_.services.start_count,
                             {handle, counter, static_cast<uint64_t>(shape.turns)});
      const auto loop = add_conditional(graph, frontier, handle, CU_GRAPH_COND_TYPE_WHILE, 1);
      add_service(loop.bodies[0], add(loop.bodies[0], {}, thunk.body, shape.copies),
                  parts_.services.count_down, {handle, counter, cancel_flag()});
      frontier = loop.end;
    }
    return add(graph, frontier, thunk.body, shape.remainder);
  }

  Frontier add(CUgraph graph, const Frontier& before, const CaseThunk& thunk) {
    const size_t count = thunk.branches.size();
    expect(count > 0, "a case has no branches");
    if (count == 1) return add(graph, before, thunk.branches[0]);
    const uint64_t handle = create_handle(graph);
    const Frontier chosen = add_service(graph, before, parts_.services.choose_branch,
                                        {handle, address(thunk.index), count - 1});
    const auto choice = add_conditional(graph, chosen, handle, CU_GRAPH_COND_TYPE_SWITCH, count);
    for (size_t i = 0; i < count; ++i) fill(choice.bodies[i], thunk.branches[i]);
    return choice.end;
  }

  uint64_t create_handle(CUgraph graph) const {
    CUgraphConditionalHandle handle = 0;
    REPRISE_CU(cuGraphConditionalHandleCreate, &handle, graph, parts_.context.handle(), 0, 0);
    return handle;
  }

  struct Conditional {
    Frontier end;
    // Owned by the node.
    std::vector<CUgraph> bodies;
  };

  Conditional add_conditional(CUgraph graph, const Frontier& before, uint64_t handle,
                              CUgraphConditionalNodeType type, size_t bodies) {
    CUgraphNodeParams parameters = blank_parameters(CU_GRAPH_NODE_TYPE_CONDITIONAL);
    parameters.conditional.handle = handle;
    parameters.conditional.type = type;
    parameters.conditional.size = static_cast<unsigned>(bodies);
    parameters.conditional.ctx = parts_.context.handle();
    const Node node = add_node(graph, before, parameters, false);
    const CUgraph* first = parameters.conditional.phGraph_out;
    return {{node}, {first, first + bodies}};
  }

  // One thread, whose parameters all have 64 bits.
  Frontier add_service(CUgraph graph, const Frontier& before, CUfunction function,
                       std::vector<uint64_t> values) {
    Launch launch{.function = function, .words = std::move(values)};
    launch.waits = function == parts_.services.test_flag || function == parts_.services.count_down;
    Frontier end = add_kernel(graph, before, launch);
    end[0].allows_early_start = false;
    return end;
  }

  Frontier add_kernel(CUgraph graph, const Frontier& before, Launch& launch) {
    CUgraphNodeParams parameters = blank_parameters(CU_GRAPH_NODE_TYPE_KERNEL);
    launch.describe_to(parameters.kernel);
    Node node = add_node(graph, before, parameters,
                         launch.waits && !launch.cooperative && options_.dependent_launch);
    node.allows_early_start = !launch.cooperative;
    if (const auto attribute = launch.attribute()) {
      REPRISE_CU(cuGraphKernelNodeSetAttribute, node.handle, attribute->id, &attribute->value);
    }
    return {node};
  }

  // Each edge has a kind of its own: those from kernels may be programmatic beside plain ones.
  Node add_node(CUgraph graph, const Frontier& before, CUgraphNodeParams& parameters,
                bool starts_early) {
    const std::vector<CUgraphNode> sources = handles_of(before);
    std::vector<CUgraphEdgeData> edges(before.size());
    bool any_early = false;
    for (size_t i = 0; i < before.size(); ++i) {
      if (!starts_early || !before[i].allows_early_start) continue;
      edges[i].from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edges[i].type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      any_early = true;
    }
    CUgraphNode node = nullptr;
    REPRISE_CU(cuGraphAddNode, &node, graph, sources.empty() ? nullptr : sources.data(),
               any_early ? edges.data() : nullptr, sources.size(), &parameters);
    return {node, ++nodes_};
  }

  uint64_t address(const Slice& slice) const { return device_pointer(bindings_.address(slice)); }
  uint64_t cancel_flag() const { return device_pointer(bindings_.cancel_flag); }

  const PlanResources& parts_;
  const Bindings& bindings_;
  const CudaOptions& options_;
  CapturedCollectives& collectives_;
  BuiltGraph& built_;
  const Thunk* current_ = nullptr;
  int64_t nodes_ = 0;
};

}  // namespace

BuiltGraph build_graph(const PlanResources& ingredients, const Sequence& thunks,
                       const Bindings& bindings, const CudaOptions& options,
                       CapturedCollectives& collectives) {
  BuiltGraph built{empty_graph()};
  GraphBuilder(ingredients, bindings, options, collectives, built).fill(built.graph.get(), thunks);
  return built;
}

}  // namespace reprise::cuda
