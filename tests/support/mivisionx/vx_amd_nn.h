// The part of MIVisionX 3.4's interface that generated code uses, implemented by adapter.cpp on another runtime.
// Where that runtime has a function of the same name, a macro sends the call to the adapter.
#pragma once
#ifndef __cplusplus
#error "AMD's headers are C++ only"
#endif
#include <VX/vx_khr_nn.h>

namespace amd {
using T = vx_tensor;
vx_status loadKernels(vx_context, const vx_char *module);
vx_status getStatus(vx_reference);
vx_status queryTensor(T, vx_enum attribute, void *result, vx_size size);
vx_status setParameter(vx_node, vx_uint32 index, vx_reference value);
vx_status releaseNode(vx_node *);
vx_status removeNode(vx_node *);
vx_node convolution(vx_graph, T in, T weights, T bias, const vx_nn_convolution_params_t *, vx_size, T out);
vx_node deconvolution(vx_graph, T in, T weights, T bias, const vx_nn_deconvolution_params_t *, vx_size, T out);
vx_node fullyConnected(vx_graph, T in, T weights, T bias, vx_enum, vx_enum, T out);
vx_node pooling(vx_graph, T in, vx_enum type, vx_size x, vx_size y, vx_size padX, vx_size padY, vx_enum, T out);
vx_node activation(vx_graph, T in, vx_enum function, vx_float32 a, vx_float32 b, T out);
vx_node softmax(vx_graph, T in, T out);
vx_node normalization(vx_graph, T in, vx_enum type, vx_size size, vx_float32 alpha, vx_float32 beta, T out);
vx_node batchNorm(vx_graph, T in, T mean, T variance, T scale, T bias, vx_float32 epsilon, T out);
vx_node add(vx_graph, T a, T b, vx_enum, T out);
vx_node subtract(vx_graph, T a, T b, vx_enum, T out);
vx_node multiply(vx_graph, T a, T b, vx_scalar scale, vx_enum, vx_enum, T out);
vx_node minimum(vx_graph, T a, T b, T out);
vx_node maximum(vx_graph, T a, T b, T out);
vx_node exponential(vx_graph, T in, T out);
vx_node logarithm(vx_graph, T in, T out);
vx_node concat(vx_graph, T out, T, T, T, T, T, T, T, T, vx_int32 axis);
vx_node reshape(vx_graph, T in, T out);
vx_node permute(vx_graph, T in, vx_array order, T out);
} // namespace amd

#ifndef INSIDE_ADAPTER
#define vxLoadKernels amd::loadKernels
#define vxGetStatus amd::getStatus
#define vxQueryTensor amd::queryTensor
#define vxSetParameterByIndex amd::setParameter
#define vxReleaseNode amd::releaseNode
#define vxRemoveNode amd::removeNode
#define vxConvolutionLayer amd::convolution
#define vxDeconvolutionLayer amd::deconvolution
#define vxFullyConnectedLayer amd::fullyConnected
#define vxPoolingLayer amd::pooling
#define vxActivationLayer amd::activation
#define vxSoftmaxLayer amd::softmax
#define vxNormalizationLayer amd::normalization
#define vxBatchNormalizationLayer amd::batchNorm
#define vxTensorAddNode amd::add
#define vxTensorSubtractNode amd::subtract
#define vxTensorMultiplyNode amd::multiply
#define vxTensorMinNode amd::minimum
#define vxTensorMaxNode amd::maximum
#define vxTensorExpNode amd::exponential
#define vxTensorLogNode amd::logarithm
#define vxConcatLayer amd::concat
#define vxReshapeLayer amd::reshape
#define vxPermuteLayer amd::permute
// MIVisionX has no kernels for these.
#pragma GCC poison vxTensorTransposeNode vxTensorCopyNode vxTensorDivideNode vxLeakyReluLayer
#endif
