/* A workspace's recent sequences of launches. One that comes again is made into a CUDA graph.
 *
 * The kernels and their shapes identify a sequence. Its parameters, such as the caller's pointers,
 * are updated in place, which does not affect a launch of the graph that is under way. */
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

/* Those seen once count too. If they did not, a cycle that was too long for the cache would build
 * a graph for every sequence, and evict each before its next use. */
enum { MOST_SEQUENCES = 64 };

typedef struct terrace_graph {
  struct terrace_graph *next;
  terrace_sequence sequence; /* Its words are those that `executable` has. */
  CUgraph source;            /* An update names one of its nodes. */
  CUgraphExec executable;
  CUgraphNode nodes[];
} graph;

static void unbuild(terrace_device *gpu, graph *own) {
  if (own->executable) gpu->cuGraphExecDestroy(own->executable);
  if (own->source) gpu->cuGraphDestroy(own->source);
  own->executable = NULL;
  own->source = NULL;
}

static void destroy_from(terrace_device *gpu, graph **link) {
  for (graph *own; (own = *link); free(own)) {
    *link = own->next;
    unbuild(gpu, own);
    free(own->sequence.launches);
    free(own->sequence.words);
  }
}

void terrace_gpu_destroy_graphs(terrace_device *gpu, terrace_workspace *workspace) {
  destroy_from(gpu, &workspace->graphs);
}

static bool is_for(const graph *own, const terrace_sequence *sequence) {
  return own->sequence.count == sequence->count &&
         !memcmp(own->sequence.launches, sequence->launches,
                 sequence->count * sizeof *sequence->launches);
}

/* Takes the sequence's entry out of the list, or else leaves room there for a new one. */
static graph *take(terrace_call *call, const terrace_sequence *sequence) {
  graph **link = &call->workspace->graphs;
  for (int seen = 1; *link && !is_for(*link, sequence); seen++)
    if (seen == MOST_SEQUENCES)
      destroy_from(call->device, link);
    else
      link = &(*link)->next;
  graph *found = *link;
  if (found) *link = found->next;
  return found;
}

static graph *remember(terrace_call *call, const terrace_sequence *sequence) {
  size_t count = sequence->count;
  graph *own = calloc(1, sizeof *own + count * sizeof *own->nodes);
  terrace_launch *launches = malloc(count * sizeof *launches);
  int64_t *words = malloc(sequence->word_count * sizeof *words);
  if (!own || !launches || !words) {
    free(own);
    free(launches);
    free(words);
    return terrace_gpu_host_is_full(call);
  }
  memcpy(launches, sequence->launches, count * sizeof *launches);
  own->sequence = (terrace_sequence){launches, words, count, sequence->word_count};
  return own;
}

static CUresult build(terrace_device *gpu, graph *own, const terrace_sequence *sequence) {
  int64_t *words = own->sequence.words;
  memcpy(words, sequence->words, sequence->word_count * sizeof *words);
  CUresult result = gpu->cuGraphCreate(&own->source, 0);
  for (size_t i = 0; !result && i < sequence->count; words += sequence->launches[i++].word_count) {
    void *list[sequence->launches[i].word_count];
    CUDA_KERNEL_NODE_PARAMS node = terrace_gpu_describe(sequence->launches[i], words, list);
    result = gpu->cuGraphAddKernelNode_v2(&own->nodes[i], own->source,
                                          i ? &own->nodes[i - 1] : NULL, i ? 1 : 0, &node);
  }
  CUgraphExec executable;
  if (!result) result = gpu->cuGraphInstantiateWithFlags(&executable, own->source, 0);
  if (!result) own->executable = executable;
  return result;
}

static CUresult update(terrace_device *gpu, graph *own, const terrace_sequence *sequence) {
  CUresult result = CUDA_SUCCESS;
  size_t first = 0;
  for (size_t i = 0; !result && i < sequence->count; first += sequence->launches[i++].word_count) {
    terrace_launch launch = sequence->launches[i];
    int64_t *old = own->sequence.words + first, *new = sequence->words + first;
    if (!memcmp(old, new, launch.word_count * sizeof *new)) continue;
    memcpy(old, new, launch.word_count * sizeof *new);
    void *list[launch.word_count];
    CUDA_KERNEL_NODE_PARAMS node = terrace_gpu_describe(launch, new, list);
    result = gpu->cuGraphExecKernelNodeSetParams_v2(own->executable, own->nodes[i], &node);
  }
  return result;
}

CUgraphExec terrace_gpu_graph_for(terrace_call *call, const terrace_sequence *sequence) {
  graph *known = take(call, sequence), *own = known ? known : remember(call, sequence);
  if (!own) return NULL;
  own->next = call->workspace->graphs;
  call->workspace->graphs = own;
  if (!known) return NULL;
  CUresult result = (own->executable ? update : build)(call->device, own, sequence);
  if (result) unbuild(call->device, own);
  /* Without the memory for a graph, the kernels can still be launched one by one. */
  if (result != CUDA_ERROR_OUT_OF_MEMORY) terrace_gpu_check(call, "making a graph", result);
  return own->executable;
}
