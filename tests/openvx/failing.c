// Makes each creation of a tensor fail in turn, and reports what annAddToGraph leaves behind. Linked with --wrap.
#include "annmodule.h"

#include <stdio.h>

static int untilFailure;
vx_tensor __real_vxCreateVirtualTensor(vx_graph, vx_size, const vx_size *, vx_enum, vx_int8);
vx_tensor __wrap_vxCreateVirtualTensor(vx_graph graph, vx_size rank, const vx_size *dims, vx_enum type, vx_int8 point)
{
    return untilFailure-- ? __real_vxCreateVirtualTensor(graph, rank, dims, type, point) : NULL;
}

static vx_uint32 references(vx_context context)
{
    vx_uint32 count = 0;
    vxQueryContext(context, VX_CONTEXT_REFERENCES, &count, sizeof count);
    return count;
}

static vx_status attempt(vx_context context, int failAt, vx_size width)
{
    vx_size inputDims[4] = {width, 16, 3, 1}, outputDims[4] = {16, 16, 4, 1};
    vx_tensor input = vxCreateTensor(context, 4, inputDims, ANN_TENSOR_TYPE, 0);
    vx_tensor output = vxCreateTensor(context, 4, outputDims, ANN_TENSOR_TYPE, 0);
    vx_uint32 before = references(context), nodes = 0;
    vx_graph graph = vxCreateGraph(context);
    untilFailure = failAt;
    vx_status status = annAddToGraph(graph, input, output, "weights.bin");
    vxQueryGraph(graph, VX_GRAPH_NUMNODES, &nodes, sizeof nodes);
    vxReleaseGraph(&graph);
    printf("status %d, nodes %u, leaked %d\n", (int)status, nodes, (int)(references(context) - before));
    return status;
}

int main(void)
{
    vx_context context = vxCreateContext();
    attempt(context, -1, 32);
    for (int failAt = 0; failAt < 10 && attempt(context, failAt, 16) != VX_SUCCESS; failAt++) continue;
    return 0;
}
