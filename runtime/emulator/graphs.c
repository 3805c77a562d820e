/* Graphs, and the executable graphs that are snapshots of them. */
#include <stdlib.h>

#include "objects.h"

enum { NODE_BYTES = 256 }; /* The device's memory that must be free to instantiate one. */

struct CUgraphNode_st {
  object object;
  CUgraph graph;
  CUgraphNode previous;
  size_t number, depth;
  work *contents;
};

struct CUgraph_st {
  object object;
  CUgraphNode last;
  size_t count;
};

typedef struct {
  CUgraphNode source;
  work *contents;
} instance;

struct CUgraphExec_st {
  object object;
  history past; /* Up to its last launch, which the next one follows. */
  size_t count;
  instance *nodes;
};

CUgraph emulator_new_graph(void) { return emulator_create(GRAPH, sizeof(struct CUgraph_st)); }

static CUresult add_node(CUgraph graph, size_t depth, work *contents) {
  CUgraphNode node = emulator_create(NODE, sizeof *node);
  if (!node) return free(contents), CUDA_ERROR_OUT_OF_MEMORY;
  *node =
      (struct CUgraphNode_st){node->object, graph, graph->last, graph->count++, depth, contents};
  graph->last = node;
  return CUDA_SUCCESS;
}

CUresult emulator_extend_graph(CUgraph graph, work *contents) {
  return add_node(graph, graph->count, contents);
}

void emulator_destroy_graph(CUgraph graph) {
  for (CUgraphNode node = graph->last; node; node = node->previous) {
    free(node->contents);
    emulator_destroy(node);
  }
  emulator_destroy(graph);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  ENTER;
  if (flags) return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "a graph can have no flags");
  return (*graph = emulator_new_graph()) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *asked) {
  ENTER;
  TRY(emulator_require(graph, GRAPH));
  size_t depth = 0;
  for (size_t i = 0; i < count; i++) {
    TRY(emulator_require(dependencies[i], NODE));
    bool is_repeated = false;
    for (size_t j = 0; j < i; j++) is_repeated |= dependencies[j] == dependencies[i];
    if (is_repeated || dependencies[i]->graph != graph)
      return emulator_refuse(CUDA_ERROR_INVALID_VALUE,
                             "a dependency is repeated, or is in another graph");
    if (depth <= dependencies[i]->depth) depth = dependencies[i]->depth + 1;
  }
  work *contents;
  TRY(emulator_kernel_work(asked, &contents));
  TRY(add_node(graph, depth, contents));
  *node = graph->last;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER;
  TRY(emulator_require(graph, GRAPH));
  emulator_destroy_graph(graph);
  return CUDA_SUCCESS;
}

/* Of the nodes that may run together, the last to be added is first, so a missing edge shows. */
static int by_turn(const void *left, const void *right) {
  CUgraphNode a = ((const instance *)left)->source, b = ((const instance *)right)->source;
  if (a->depth != b->depth) return a->depth < b->depth ? -1 : 1;
  return (a->number < b->number) - (a->number > b->number);
}

static void destroy_executable(CUgraphExec executable) {
  for (size_t i = 0; i < executable->count; i++) free(executable->nodes[i].contents);
  free(executable->nodes);
  emulator_destroy(executable);
  MACHINE.graphs--;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  ENTER;
  TRY(emulator_require(graph, GRAPH));
  if (flags) return emulator_refuse(CUDA_ERROR_NOT_SUPPORTED, "the emulator has no such flags");
  if ((int64_t)graph->count * NODE_BYTES > MACHINE.memory - MACHINE.used)
    return CUDA_ERROR_OUT_OF_MEMORY;
  CUgraphExec made = emulator_create(EXECUTABLE, sizeof *made);
  if (!made) return CUDA_ERROR_OUT_OF_MEMORY;
  MACHINE.graphs++;
  bool is_whole = (made->nodes = calloc(graph->count + 1, sizeof *made->nodes));
  for (CUgraphNode node = graph->last; is_whole && node; node = node->previous) {
    made->nodes[made->count] = (instance){node, emulator_copy_work(node->contents)};
    is_whole = made->nodes[made->count++].contents;
  }
  if (!is_whole) return destroy_executable(made), CUDA_ERROR_OUT_OF_MEMORY;
  qsort(made->nodes, made->count, sizeof *made->nodes, by_turn);
  MACHINE.instantiations++;
  *executable = made;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *asked) {
  ENTER;
  TRY(emulator_require(executable, EXECUTABLE));
  TRY(emulator_require(node, NODE));
  instance key = {node, NULL};
  instance *own = bsearch(&key, executable->nodes, executable->count, sizeof *own, by_turn);
  if (!own || own->source != node || own->contents->kind != KERNEL)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE,
                           "the node is not a kernel that the graph was instantiated with");
  work *contents;
  TRY(emulator_kernel_work(asked, &contents));
  free(own->contents);
  own->contents = contents;
  MACHINE.node_updates++;
  return CUDA_SUCCESS;
}

/* The queue gets copies, so neither an update nor destruction affects a launch that was made. */
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER;
  TRY(emulator_require(executable, EXECUTABLE));
  TRY(emulator_use_stream(&stream));
  TRY(emulator_forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "launch a graph"));
  emulator_join(&stream->past, &executable->past);
  for (size_t i = 0; i < executable->count; i++) {
    work *copy = emulator_copy_work(executable->nodes[i].contents);
    TRY(emulator_enqueue(stream->number, &stream->past, copy));
  }
  executable->past = stream->past;
  MACHINE.graph_launches++;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER;
  TRY(emulator_require(executable, EXECUTABLE));
  destroy_executable(executable);
  return CUDA_SUCCESS;
}
