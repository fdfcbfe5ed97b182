/* runtime.h on ONNX Runtime's C API. */
#define _POSIX_C_SOURCE 200809L
#include "runtime.h"

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

struct es_network {
    const OrtApi *api;
    OrtEnv *env;
    OrtSession *session;
    OrtAllocator *allocator;
    size_t inputs, outputs;
    char **names; /* of each input, then of each output */
    OrtValue **values;
};

static bool succeeded(const OrtApi *api, OrtStatus *status) {
    if (!status) return true;
    fprintf(stderr, "edgeship: %s\n", api->GetErrorMessage(status));
    api->ReleaseStatus(status);
    return false;
}

#define CALL(function, ...) succeeded(n->api, n->api->function(__VA_ARGS__))

static bool open_session(es_network *n, const char *file) {
    const char *threads = getenv("OMP_NUM_THREADS");
    OrtSessionOptions *options = NULL;
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    bool ok = CALL(CreateEnv, ORT_LOGGING_LEVEL_ERROR, "edgeship", &n->env) && CALL(DisableTelemetryEvents, n->env) &&
              CALL(CreateSessionOptions, &options) &&
              CALL(AddSessionConfigEntry, options, "session.intra_op.allow_spinning", "0") &&
              CALL(SetIntraOpNumThreads, options, threads ? atoi(threads) : 0) &&
              CALL(CreateSession, n->env, file, options, &n->session);
    n->api->ReleaseSessionOptions(options);
    return ok;
}

static bool make_input(es_network *n, size_t index) {
    OrtTypeInfo *info = NULL;
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType type;
    int64_t shape[64];
    size_t rank;
    bool ok = CALL(SessionGetInputTypeInfo, n->session, index, &info) &&
              CALL(CastTypeInfoToTensorInfo, info, &tensor) && CALL(GetTensorElementType, tensor, &type) &&
              CALL(GetDimensionsCount, tensor, &rank) && rank <= 64 && CALL(GetDimensions, tensor, shape, rank) &&
              CALL(CreateTensorAsOrtValue, n->allocator, shape, rank, type, &n->values[index]);
    n->api->ReleaseTypeInfo(info);
    return ok;
}

es_network *es_network_open(const char *file, const char *const *delegate) {
    const OrtApi *api = OrtGetApiBase()->GetApi(ORT_API_VERSION); /* it says so if the library is too old */
    if (delegate) return fprintf(stderr, "edgeship: ONNX Runtime takes no delegate\n"), NULL;
    es_network *n = api ? calloc(1, sizeof *n) : NULL;
    if (!n) return NULL;
    n->api = api;
    bool ok = open_session(n, file) && CALL(GetAllocatorWithDefaultOptions, &n->allocator) &&
              CALL(SessionGetInputCount, n->session, &n->inputs) &&
              CALL(SessionGetOutputCount, n->session, &n->outputs) &&
              (n->names = calloc(n->inputs + n->outputs, sizeof *n->names)) &&
              (n->values = calloc(n->inputs + n->outputs, sizeof *n->values));
    for (size_t i = 0; ok && i < n->inputs; i++)
        ok = CALL(SessionGetInputName, n->session, i, n->allocator, &n->names[i]) && make_input(n, i);
    for (size_t i = 0; ok && i < n->outputs; i++)
        ok = CALL(SessionGetOutputName, n->session, i, n->allocator, &n->names[n->inputs + i]);
    if (!ok) es_network_close(n);
    return ok ? n : NULL;
}

static es_tensor view(es_network *n, OrtValue *value) {
    static const struct {
        es_type type;
        size_t width;
    } TYPES[] = {
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT] = {ES_FLOAT32, 4}, [ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL] = {ES_BOOL, 1},
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8] = {ES_INT8, 1},     [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8] = {ES_UINT8, 1},
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16] = {ES_INT16, 2},   [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16] = {ES_OTHER, 2},
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32] = {ES_INT32, 4},   [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32] = {ES_OTHER, 4},
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64] = {ES_INT64, 8},   [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64] = {ES_OTHER, 8},
        [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16] = {ES_OTHER, 2}, [ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE] = {ES_OTHER, 8},
    };
    es_tensor tensor = {NULL, 0, ES_OTHER, 0, 0};
    OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType type;
    size_t count;
    if (value && CALL(GetTensorTypeAndShape, value, &info) && CALL(GetTensorElementType, info, &type) &&
        CALL(GetTensorShapeElementCount, info, &count) && CALL(GetTensorMutableData, value, &tensor.data) &&
        type < sizeof TYPES / sizeof *TYPES)
        tensor.type = TYPES[type].type, tensor.bytes = count * TYPES[type].width;
    n->api->ReleaseTensorTypeAndShapeInfo(info);
    return tensor;
}

int es_network_inputs(const es_network *n) { return (int)n->inputs; }
int es_network_outputs(const es_network *n) { return (int)n->outputs; }
es_tensor es_network_input(es_network *n, int index) { return view(n, n->values[index]); }
es_tensor es_network_output(es_network *n, int index) { return view(n, n->values[n->inputs + index]); }

bool es_network_run(es_network *n) {
    const char *const *names = (const char *const *)n->names;
    OrtValue **outputs = n->values + n->inputs;
    for (size_t i = 0; i < n->outputs; i++) n->api->ReleaseValue(outputs[i]), outputs[i] = NULL; /* sizes may change */
    return CALL(Run, n->session, NULL, names, (const OrtValue *const *)n->values, n->inputs, names + n->inputs,
                n->outputs, outputs);
}

void es_network_close(es_network *n) {
    if (!n) return;
    for (size_t i = 0; n->values && i < n->inputs + n->outputs; i++) {
        n->api->ReleaseValue(n->values[i]);
        if (n->names[i]) n->allocator->Free(n->allocator, n->names[i]);
    }
    n->api->ReleaseSession(n->session);
    n->api->ReleaseEnv(n->env);
    free(n->names), free(n->values), free(n);
}
