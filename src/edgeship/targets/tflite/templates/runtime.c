/* runtime.h on TensorFlow Lite's C API. */
#define _POSIX_C_SOURCE 200809L
#include "runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/lite/c/c_api.h>
#include <tensorflow/lite/c/common.h>
#include <unistd.h>

struct es_network {
    TfLiteModel *model;
    TfLiteInterpreter *interpreter;
    TfLiteDelegate *delegate;
    void (*destroy_delegate)(TfLiteDelegate *);
    TfLiteDelegate watcher; /* it comes after the delegate, takes nothing, and sees what that took */
    bool is_delegated;
};

static bool fail(const char *what, const char *why) {
    fprintf(stderr, "edgeship: %s %s\n", what, why);
    return false;
}

static void report(const char *message) { fail("the delegate says:", message); }

static TfLiteStatus watch(TfLiteContext *context, TfLiteDelegate *watcher) {
    es_network *n = watcher->data_;
    TfLiteIntArray *plan;
    TfLiteNode *node;
    TfLiteRegistration *kernel;
    if (context->GetExecutionPlan(context, &plan) != kTfLiteOk) return kTfLiteError;
    for (int i = 0; i < plan->size; i++)
        if (context->GetNodeAndRegistration(context, plan->data[i], &node, &kernel) == kTfLiteOk)
            n->is_delegated |= node->delegate == n->delegate;
    return kTfLiteOk;
}

/* Through the interface of external delegates. The library stays loaded, as some leave threads running. */
static bool load_delegate(es_network *n, const char *const *words) {
    TfLiteDelegate *(*create)(const char **, const char **, size_t, void (*)(const char *));
    void *library = dlopen(words[0], RTLD_NOW);
    if (!library) return fail("the delegate cannot be loaded:", dlerror());
    *(void **)&create = dlsym(library, "tflite_plugin_create_delegate");
    *(void **)&n->destroy_delegate = dlsym(library, "tflite_plugin_destroy_delegate");
    if (!create || !n->destroy_delegate) return fail(words[0], "is no external delegate");
    size_t count = 0;
    for (; words[1 + 2 * count]; count++)
        if (!words[2 + 2 * count]) return fail(words[1 + 2 * count], "has no value");
    const char *keys[count + 1], *values[count + 1];
    for (size_t i = 0; i < count; i++) keys[i] = words[1 + 2 * i], values[i] = words[2 + 2 * i];
    n->watcher = (TfLiteDelegate){.data_ = n, .Prepare = watch, .flags = kTfLiteDelegateFlagsAllowDynamicTensors};
    return (n->delegate = create(keys, values, count, report)) || fail(words[0], "refused to start");
}

static bool open_interpreter(es_network *n, const char *file) {
    if (!(n->model = TfLiteModelCreateFromFile(file))) return fail(file, "cannot be read as a model");
    const char *threads = getenv("OMP_NUM_THREADS");
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsSetNumThreads(options, threads ? atoi(threads) : (int)sysconf(_SC_NPROCESSORS_ONLN));
    if (n->delegate) {
        TfLiteInterpreterOptionsAddDelegate(options, n->delegate);
        TfLiteInterpreterOptionsAddDelegate(options, &n->watcher);
    }
    n->interpreter = TfLiteInterpreterCreate(n->model, options);
    TfLiteInterpreterOptionsDelete(options);
    if (n->interpreter && n->delegate && !n->is_delegated) return fail(file, "has no operator that the delegate took");
    return (n->interpreter && TfLiteInterpreterAllocateTensors(n->interpreter) == kTfLiteOk) ||
           fail("the model does not load; compare oldest_tflite in manifest.json with this release,", TfLiteVersion());
}

es_network *es_network_open(const char *file, const char *const *delegate) {
    es_network *n = calloc(1, sizeof *n);
    if (n && (!delegate || load_delegate(n, delegate)) && open_interpreter(n, file)) return n;
    es_network_close(n);
    return NULL;
}

static es_type type_of(const TfLiteTensor *tensor) {
    switch (TfLiteTensorType(tensor)) {
        case kTfLiteFloat32: return ES_FLOAT32;
        case kTfLiteInt8: return ES_INT8;
        case kTfLiteInt16: return ES_INT16;
        case kTfLiteInt32: return ES_INT32;
        default: return ES_OTHER;
    }
}

static es_tensor view(const TfLiteTensor *t) {
    TfLiteQuantizationParams quant = TfLiteTensorQuantizationParams(t);
    return (es_tensor){TfLiteTensorData(t), TfLiteTensorByteSize(t), type_of(t), quant.scale, quant.zero_point};
}

int es_network_inputs(const es_network *n) { return TfLiteInterpreterGetInputTensorCount(n->interpreter); }
int es_network_outputs(const es_network *n) { return TfLiteInterpreterGetOutputTensorCount(n->interpreter); }
es_tensor es_network_input(es_network *n, int i) { return view(TfLiteInterpreterGetInputTensor(n->interpreter, i)); }
es_tensor es_network_output(es_network *n, int i) { return view(TfLiteInterpreterGetOutputTensor(n->interpreter, i)); }

bool es_network_run(es_network *n) {
    return TfLiteInterpreterInvoke(n->interpreter) == kTfLiteOk || fail("the model", "failed to run");
}

void es_network_close(es_network *n) {
    if (!n) return;
    if (n->interpreter) TfLiteInterpreterDelete(n->interpreter);
    if (n->delegate) n->destroy_delegate(n->delegate);
    if (n->model) TfLiteModelDelete(n->model);
    free(n);
}
