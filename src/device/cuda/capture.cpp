#include "device/cuda/capture.h"

#include <cstring>
#include <span>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/loading.h"

namespace reprise::cuda {
namespace {

// Libraries may load modules and allocate on first use, which the stricter modes forbid.
constexpr CUstreamCaptureMode kMode = CU_STREAM_CAPTURE_MODE_RELAXED;
constexpr int kMostCaptures = 50;

// A library reports a broken capture in words of its own, so the driver has the last word.
void throw_if_disturbed(CUresult ended) {
  if (ended != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return;
  throw CaptureDisturbed("the capture of a call was invalidated");
}

std::vector<CUgraphNode> dependencies_of(CUgraphNode node) {
  size_t count = 0;
  REPRISE_CU(cuGraphNodeGetDependencies, node, nullptr, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0) REPRISE_CU(cuGraphNodeGetDependencies, node, nodes.data(), edges.data(), &count);
  return nodes;
}

}  // namespace

void retry_if_disturbed(const std::function<void()>& capture) {
  for (int attempt = 1; attempt < kMostCaptures; ++attempt) {
    try {
      return capture();
    } catch (const CaptureDisturbed& error) {
      log_fallback(strf("capturing again: {}", error.what()));
    }
  }
  capture();
}

std::vector<CUgraphNode> capture_into(CUgraph graph, const std::vector<CUgraphNode>& after,
                                      CUstream stream, const std::function<void()>& issue) {
  REPRISE_CU(cuStreamBeginCaptureToGraph, stream, graph, after.empty() ? nullptr : after.data(),
             nullptr, after.size(), kMode);
  std::vector<CUgraphNode> last;
  CUgraph same_graph = nullptr;
  try {
    issue();
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    REPRISE_CU(cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &edges, &count);
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) last.assign(nodes, nodes + count);
  } catch (...) {
    throw_if_disturbed(driver().cuStreamEndCapture(stream, &same_graph));
    throw;
  }
  const CUresult ended = driver().cuStreamEndCapture(stream, &same_graph);
  throw_if_disturbed(ended);
  check(ended, "cuStreamEndCapture");
  return last;
}

Graph capture_alone(CUstream stream, const std::function<void()>& issue) {
  REPRISE_CU(cuStreamBeginCapture, stream, kMode);
  CUgraph graph = nullptr;
  try {
    issue();
  } catch (...) {
    const CUresult ended = driver().cuStreamEndCapture(stream, &graph);
    if (ended == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw_if_disturbed(ended);
    throw;
  }
  const CUresult ended = driver().cuStreamEndCapture(stream, &graph);
  throw_if_disturbed(ended);
  check(ended, "cuStreamEndCapture");
  return Graph(graph);
}

void require_fit_for_a_body(CUgraph graph) {
  const std::vector<CUgraphNode> nodes = nodes_of(graph);
  if (nodes.empty()) throw RunError("the call left no work to capture");
  for (CUgraphNode node : nodes) {
    // Not copies, which a body allows only for some memory: a library's may read the host's.
    const CUgraphNodeType type = node_type(node);
    if (type != CU_GRAPH_NODE_TYPE_KERNEL && type != CU_GRAPH_NODE_TYPE_MEMSET &&
        type != CU_GRAPH_NODE_TYPE_EMPTY) {
      throw RunError(strf("the call needs a graph node of type {}", static_cast<int>(type)));
    }
  }
}

Graph empty_graph() {
  CUgraph graph = nullptr;
  REPRISE_CU(cuGraphCreate, &graph, 0);
  return Graph(graph);
}

std::vector<CUgraphNode> nodes_in_order(CUgraph graph) {
  std::vector<CUgraphNode> ordered;
  const std::function<void(CUgraphNode)> place = [&](CUgraphNode node) {
    if (std::ranges::count(ordered, node) > 0) return;
    std::ranges::for_each(dependencies_of(node), place);
    ordered.push_back(node);
  };
  std::ranges::for_each(nodes_of(graph), place);
  return ordered;
}

CUgraphNodeParams transfer_parameters(CUgraphNode node, CUcontext context) {
  CUgraphNodeParams parameters = blank_parameters(node_type(node));
  if (parameters.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    CUDA_MEMSET_NODE_PARAMS fill{};
    REPRISE_CU(cuGraphMemsetNodeGetParams, node, &fill);
    parameters.memset = {fill.dst,   fill.pitch,  fill.value, fill.elementSize,
                         fill.width, fill.height, context};
  } else if (parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    REPRISE_CU(cuGraphMemcpyNodeGetParams, node, &parameters.memcpy.copyParams);
    parameters.memcpy.copyCtx = context;
  } else {
    throw RunError(
        strf("a library's graph has a node of type {}", static_cast<int>(parameters.type)));
  }
  return parameters;
}

std::optional<CUgraphNodeParams> as_fill(const CUgraphNodeParams& copy) {
  const CUDA_MEMCPY3D& own = copy.memcpy.copyParams;
  if (copy.type != CU_GRAPH_NODE_TYPE_MEMCPY || own.srcMemoryType != CU_MEMORYTYPE_HOST ||
      own.dstMemoryType != CU_MEMORYTYPE_DEVICE || own.Height * own.Depth != 1 ||
      own.srcXInBytes + own.dstXInBytes != 0 || own.WidthInBytes % sizeof(uint32_t) != 0) {
    return std::nullopt;
  }
  const std::span words(static_cast<const uint32_t*>(own.srcHost),
                        own.WidthInBytes / sizeof(uint32_t));
  if (std::ranges::count(words, words[0]) != std::ssize(words)) return std::nullopt;
  CUgraphNodeParams fill = blank_parameters(CU_GRAPH_NODE_TYPE_MEMSET);
  fill.memset = {own.dstDevice, 0, words[0],           sizeof(uint32_t),
                 words.size(),  1, copy.memcpy.copyCtx};
  return fill;
}

Graph graph_of_one_kernel(const std::function<void(CUgraph)>& populate) {
  Graph owner = empty_graph();
  populate(owner.get());
  const std::vector<CUgraphNode> nodes = nodes_of(owner.get());
  if (nodes.size() != 1 || node_type(nodes[0]) != CU_GRAPH_NODE_TYPE_KERNEL) {
    throw RunError("the call is not a single kernel");
  }
  return owner;
}

std::vector<CUgraphNode> nodes_between(const std::vector<CUgraphNode>& after,
                                       std::vector<CUgraphNode> last) {
  std::unordered_set<CUgraphNode> seen(after.begin(), after.end());
  std::vector<CUgraphNode> made;
  while (!last.empty()) {
    CUgraphNode node = last.back();
    last.pop_back();
    if (!seen.insert(node).second) continue;
    made.push_back(node);
    std::ranges::copy(dependencies_of(node), std::back_inserter(last));
  }
  return made;
}

void move_to_context(CUgraphNode node, CUcontext context) {
  CUgraphNodeParams parameters = blank_parameters(node_type(node));
  if (parameters.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    REPRISE_CU(cuGraphKernelNodeGetParams, node, &kernel);
    kernel.ctx = context;
    REPRISE_CU(cuGraphKernelNodeSetParams, node, &kernel);
  } else if (parameters.type == CU_GRAPH_NODE_TYPE_MEMSET ||
             parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    parameters = transfer_parameters(node, context);
    REPRISE_CU(cuGraphNodeSetParams, node, &parameters);
  }
}

CUgraphNodeParams blank_parameters(CUgraphNodeType type) {
  CUgraphNodeParams parameters;
  std::memset(&parameters, 0, sizeof parameters);
  parameters.type = type;
  return parameters;
}

std::vector<CUgraphNode> nodes_of(CUgraph graph) {
  size_t count = 0;
  REPRISE_CU(cuGraphGetNodes, graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) REPRISE_CU(cuGraphGetNodes, graph, nodes.data(), &count);
  return nodes;
}

CUgraphNodeType node_type(CUgraphNode node) {
  CUgraphNodeType type{};
  REPRISE_CU(cuGraphNodeGetType, node, &type);
  return type;
}

}  // namespace reprise::cuda
