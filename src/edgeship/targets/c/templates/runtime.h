/* One model file on the runtime, with its tensors as the file has them. runtime.c is all that knows the runtime. */
#ifndef ES_RUNTIME_H
#define ES_RUNTIME_H

#include "edgeship.h"

typedef struct {
    void *data;
    size_t bytes;
    es_type type;
    float scale; /* 0 unless it is quantised */
    int zero_point;
} es_tensor;

typedef struct es_network es_network;

/* `delegate` is NULL, or is as in es_model. */
es_network *es_network_open(const char *file, const char *const *delegate);
int es_network_inputs(const es_network *network);
int es_network_outputs(const es_network *network);
es_tensor es_network_input(es_network *network, int index);
bool es_network_run(es_network *network);
es_tensor es_network_output(es_network *network, int index); /* valid until the next run */
void es_network_close(es_network *network);

#endif
