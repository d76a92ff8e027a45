/* libcuda: graphs and tensor maps, for a machine that only compiles. Each node is checked as it is
 * added or changed, and none is ever run. */
#include <stdlib.h>

#include "driver.h"

struct CUgraph_st {
  CUgraphNode last;
};
struct CUgraphNode_st {
  CUgraph graph;
  CUgraphNodeType type;
  CUgraphNode previous;
  int is_root;
};

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  if (!number(WHOLE_MACHINE, "compiles_only")) not_implemented("running a CUDA graph");
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  return *graph = calloc(1, sizeof **graph), 0;
}

static CUresult add(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                    CUgraphNodeType type) {
  for (size_t i = 0; i < count; i++)
    REQUIRE(after[i] && after[i]->graph == graph, CUDA_ERROR_INVALID_VALUE);
  *node = malloc(sizeof **node);
  **node = (struct CUgraphNode_st){graph, type, graph->last, count == 0};
  return graph->last = *node, 0;
}
#define ADD(type) add(node, graph, after, count, CU_GRAPH_NODE_TYPE_##type)

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  return *type = node->type, 0;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec unused, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *p) {
  u32 grid[] = {p->gridDimX, p->gridDimY, p->gridDimZ};
  u32 block[] = {p->blockDimX, p->blockDimY, p->blockDimZ};
  return check_launch(p->func, grid, block, p->sharedMemBytes, NULL);
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec unused, CUgraphNode node,
                                        const CUDA_MEMCPY3D *p, CUcontext context) {
  REQUIRE(is_reachable(p->srcDevice, p->WidthInBytes), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(is_reachable(p->dstDevice, p->WidthInBytes), CUDA_ERROR_INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec unused, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS *p, CUcontext context) {
  unsigned size = p->elementSize;
  REQUIRE(size == 1 || size == 2 || size == 4, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(p->dst % size == 0 && is_reachable(p->dst, p->width * size), CUDA_ERROR_INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *p) {
  return cuGraphExecKernelNodeSetParams(NULL, NULL, p) ?: ADD(KERNEL);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_MEMCPY3D *p, CUcontext context) {
  return cuGraphExecMemcpyNodeSetParams(NULL, NULL, p, context) ?: ADD(MEMCPY);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS *p, CUcontext context) {
  return cuGraphExecMemsetNodeSetParams(NULL, NULL, p, context) ?: ADD(MEMSET);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  size_t count, CUgraph child) {
  return ADD(GRAPH);
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                             size_t count) {
  return ADD(EMPTY);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *p) {
  if (p->type == CU_GRAPH_NODE_TYPE_KERNEL)
    return cuGraphAddKernelNode(node, graph, after, count, (CUDA_KERNEL_NODE_PARAMS *)&p->kernel);
  if (p->type == CU_GRAPH_NODE_TYPE_GRAPH) return ADD(GRAPH);
  if (p->type != CU_GRAPH_NODE_TYPE_CONDITIONAL) not_implemented("this type of node in a graph");
  p->conditional.phGraph_out = calloc(p->conditional.size, sizeof(CUgraph));
  for (unsigned i = 0; i < p->conditional.size; i++)
    cuGraphCreate(p->conditional.phGraph_out + i, 0);
  return ADD(CONDITIONAL);
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph,
                                        CUcontext context, unsigned value, unsigned flags) {
  return *handle = (size_t)graph, 0;
}

static CUresult list(CUgraph graph, int only_roots, CUgraphNode *nodes, size_t *count) {
  size_t found = 0;
  for (CUgraphNode node = graph->last; node; node = node->previous) {
    if (only_roots && !node->is_root) continue;
    if (nodes && found < *count) nodes[found] = node;
    found++;
  }
  return *count = found, 0;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  return list(graph, 0, nodes, count);
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  return list(graph, 1, nodes, count);
}

/* All that a stream is given during a capture counts as one node. */
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode) {
  REQUIRE(stream > CU_STREAM_PER_THREAD && !stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  return add(&(CUgraphNode){0}, stream->capture = graph, after, count, CU_GRAPH_NODE_TYPE_EMPTY);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CUgraph graph;
  return cuGraphCreate(&graph, 0)
             ?: cuStreamBeginCaptureToGraph(stream, graph, NULL, NULL, 0, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  REQUIRE(is_capturing(stream), CUDA_ERROR_ILLEGAL_STATE);
  return *graph = stream->capture, stream->capture = NULL, 0;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  NEEDS_A_CONTEXT;
  return *executable = (CUgraphExec)graph, 0;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void *bytes) {
  return *(cuuint64_t *)bytes = 0, 0;
}

DOES_NOTHING(cuDeviceGraphMemTrim)
DOES_NOTHING(cuGraphDestroy)
DOES_NOTHING(cuGraphExecChildGraphNodeSetParams)
DOES_NOTHING(cuGraphExecDestroy)
DOES_NOTHING(cuGraphKernelNodeSetAttribute)
DOES_NOTHING(cuGraphLaunch)

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  REQUIRE(limits_of(current_card()).capability >= 90, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE((size_t)map % 64 == 0 && (size_t)address % 16 == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(rank >= 1 && rank <= 5, CUDA_ERROR_INVALID_VALUE);
  for (unsigned i = 0; i < rank; i++) {
    REQUIRE(sizes[i] >= 1 && sizes[i] <= 1ULL << 32, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(box[i] >= 1 && box[i] <= 256, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(steps[i] >= 1 && steps[i] <= 8, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(i == 0 || strides[i - 1] % 16 == 0, CUDA_ERROR_INVALID_VALUE);
  }
  return CUDA_SUCCESS;
}
