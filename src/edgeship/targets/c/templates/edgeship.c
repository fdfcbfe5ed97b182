/* What edgeship.h declares. Nothing here knows a task: the decoder is a model, which the same runtime runs. */
#include "edgeship.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "picture.h"
#include "runtime.h"

static const char NO_MEMORY[] = "there is not enough memory";
static const size_t WIDTHS[] = {4, 1, 1, 2, 4, 8, 1}; /* by es_type */

struct es_predictor {
    const es_model *model;
    es_network *network, *decoder;
    float **values; /* of each input, then of each output */
    es_found *found;
    int32_t *mask;
    es_answers answers;
};

static void *fail(const char *why) {
    fprintf(stderr, "edgeship: %s\n", why);
    return NULL;
}

static float get(const es_tensor *t, size_t i) {
    float stored;
    switch (t->type) {
        case ES_FLOAT32: return ((const float *)t->data)[i];
        case ES_INT8: stored = ((const int8_t *)t->data)[i]; break;
        case ES_INT16: stored = ((const int16_t *)t->data)[i]; break;
        case ES_INT32: stored = (float)((const int32_t *)t->data)[i]; break;
        case ES_INT64: stored = (float)((const int64_t *)t->data)[i]; break;
        default: stored = ((const uint8_t *)t->data)[i];
    }
    return t->scale ? (stored - t->zero_point) * t->scale : stored;
}

static float within(float x, float least, float most) { return x > least ? (x < most ? x : most) : least; }

static void set(const es_tensor *t, size_t i, float value) {
    if (t->scale) value = rintf(value / t->scale) + t->zero_point;
    switch (t->type) {
        case ES_FLOAT32: ((float *)t->data)[i] = value; break;
        case ES_INT8: ((int8_t *)t->data)[i] = (int8_t)within(value, INT8_MIN, INT8_MAX); break;
        case ES_INT16: ((int16_t *)t->data)[i] = (int16_t)within(value, INT16_MIN, INT16_MAX); break;
        case ES_INT32: ((int32_t *)t->data)[i] = (int32_t)value; break;
        case ES_INT64: ((int64_t *)t->data)[i] = (int64_t)value; break;
        default: ((uint8_t *)t->data)[i] = (uint8_t)within(value, 0, UINT8_MAX);
    }
}

/* Goes through the port's values in the source's order, from `axis` on. Returns the value after the last. */
static float *walk(const es_port *port, const es_tensor *t, int axis, size_t at, float *values, bool writing) {
    for (size_t i = 0; i < port->shape[axis]; i++, at += port->strides[axis]) {
        if (axis + 1 < port->rank) values = walk(port, t, axis + 1, at, values, writing);
        else if (writing) set(t, at, *values++);
        else *values++ = get(t, at);
    }
    return values;
}

static bool exchange(const es_port *port, es_tensor t, float *values, bool writing) {
    if (t.type == ES_OTHER || t.bytes != port->count * WIDTHS[t.type])
        return fail("a tensor of the model has another size than model.h says, or a type that it does not list");
    walk(port, &t, 0, 0, values, writing);
    return true;
}

/* A program holds the names and the recipe that it was built with, and would misread another model in silence. */
static bool is_described(const es_model *model, const char *path) {
    char signature[80] = "";
    FILE *file = fopen(path, "r");
    if (!file) return perror(path), false;
    bool is_same = fscanf(file, "%79s", signature) == 1 && !strcmp(signature, model->signature);
    fclose(file);
    return is_same || fail("the bundle's tensors, preprocessing or classes are new; build again with its c/model.h");
}

es_predictor *es_open(const es_model *model, const char *bundle) {
    char path[4096];
    snprintf(path, sizeof path, "%s/c/signature", bundle);
    if (!is_described(model, path)) return NULL;
    es_predictor *p = calloc(1, sizeof *p);
    if (!p) return fail(NO_MEMORY);
    p->model = model;
    int inputs = model->input_count, ports = inputs + model->output_count;
    bool ok = (p->values = calloc(ports, sizeof *p->values));
    for (int i = 0; ok && i < ports; i++)
        ok = (p->values[i] = calloc(i < inputs ? model->inputs[i].count : model->outputs[i - inputs].count, 4));
    snprintf(path, sizeof path, "%s/%s", bundle, model->file);
    ok = (ok || fail(NO_MEMORY)) && (p->network = es_network_open(path, model->delegate));
    if (ok && model->decoder) {
        snprintf(path, sizeof path, "%s/%s", bundle, model->decoder->file);
        ok = (p->decoder = es_network_open(path, NULL));
    }
    if (!ok) es_close(p);
    return ok ? p : NULL;
}

void es_close(es_predictor *p) {
    if (!p) return;
    for (int i = 0; p->values && i < p->model->input_count + p->model->output_count; i++) free(p->values[i]);
    es_network_close(p->network), es_network_close(p->decoder);
    free(p->values), free(p->found), free(p->mask), free(p);
}

const char *es_class_name(const es_model *model, int index) {
    return index >= 0 && index < model->class_count ? model->class_names[index] : "";
}

float *es_input(es_predictor *p, int index) { return p->values[index]; }

const float *es_output(es_predictor *p, int index) {
    const es_port *port = &p->model->outputs[index];
    float *values = p->values[p->model->input_count + index];
    return exchange(port, es_network_output(p->network, port->tensor), values, false) ? values : NULL;
}

bool es_run(es_predictor *p) {
    const es_port *inputs = p->model->inputs;
    for (int i = 0; i < p->model->input_count; i++) {
        if (inputs[i].tensor < 0) continue;
        if (!exchange(&inputs[i], es_network_input(p->network, inputs[i].tensor), p->values[i], true)) return false;
    }
    if (!es_network_run(p->network)) return false;
    for (int i = 0; i < p->model->input_count; i++) {
        if (inputs[i].fed_from < 0) continue;
        const float *state = es_output(p, inputs[i].fed_from);
        if (!state) return false;
        memcpy(p->values[i], state, inputs[i].count * sizeof *state);
    }
    return true;
}

void es_reset(es_predictor *p) {
    for (int i = 0; i < p->model->input_count; i++)
        if (p->model->inputs[i].fed_from >= 0) memset(p->values[i], 0, p->model->inputs[i].count * sizeof(float));
}

static bool decode(es_predictor *p) {
    for (int i = 0; i < p->model->decoder->read_count; i++) {
        const float *values = es_output(p, p->model->decoder->reads[i]);
        if (!values) return false;
        es_tensor input = es_network_input(p->decoder, i);
        memcpy(input.data, values, input.bytes);
    }
    return es_network_run(p->decoder);
}

/* The decoder's outputs are the boxes, if it has any, then the scores and the classes. */
static bool list_found(es_predictor *p, es_placement placed, float min_score) {
    int has_boxes = p->model->decoder->gives == ES_BOXES;
    es_tensor boxes = es_network_output(p->decoder, 0), scores = es_network_output(p->decoder, has_boxes);
    es_tensor classes = es_network_output(p->decoder, has_boxes + 1);
    size_t count = scores.bytes / sizeof(float);
    free(p->found);
    if (!(p->answers.found = p->found = calloc(count + 1, sizeof *p->found))) return fail(NO_MEMORY);
    for (size_t i = 0; i < count; i++) {
        es_found found = {(int)get(&classes, i), get(&scores, i), {0}};
        bool is_kept = !has_boxes || found.score >= min_score;
        for (int side = 0; has_boxes && side < 4; side++) {
            float coordinate = get(&boxes, 4 * i + side);
            is_kept = is_kept && isfinite(coordinate);
            found.box[side] = (float)es_in_picture(side % 2 ? placed.y : placed.x, coordinate);
        }
        if (is_kept) p->found[p->answers.count++] = found;
    }
    return true;
}

static bool spread_mask(es_predictor *p, es_placement placed) {
    es_tensor cells = es_network_output(p->decoder, 0);
    int columns = p->model->decoder->mask_width, rows = p->model->decoder->mask_height;
    free(p->mask);
    int32_t *pixel = p->mask = calloc((size_t)placed.x.picture * placed.y.picture, sizeof *pixel);
    if (!(p->answers.mask = pixel)) return fail(NO_MEMORY);
    for (int y = 0; y < placed.y.picture; y++)
        for (int x = 0, row = es_cell_at(placed.y, y, rows); x < placed.x.picture; x++) {
            int column = es_cell_at(placed.x, x, columns);
            *pixel++ = row < 0 || column < 0 ? -1 : (int32_t)get(&cells, (size_t)row * columns + column);
        }
    return true;
}

const es_answers *es_predict(es_predictor *p, es_picture picture, float min_score) {
    const es_recipe *recipe = p->model->recipe;
    if (!recipe) return fail("this model does not take one picture; use es_input and es_run");
    if (!picture.pixels || picture.width < 1 || picture.height < 1 || picture.stride / 3 < (size_t)picture.width)
        return fail("the picture is empty, or its stride is less than three times its width");
    if (recipe->resize == ES_EXACT_SIZE && (picture.width != recipe->width || picture.height != recipe->height))
        return fail("the picture does not have the model's size, and the model was built without preprocess.resize");
    es_placement placed = es_place(recipe, picture.width, picture.height);
    float *frame = p->values[recipe->input];
    if (!es_preprocess(recipe, picture, placed, frame)) return fail(NO_MEMORY);
    size_t count = (size_t)recipe->width * recipe->height * (recipe->channels == ES_GREY ? 1 : 3);
    for (size_t i = count; i < p->model->inputs[recipe->input].count; i++) frame[i] = frame[i - count]; /* a batch */
    p->answers = (es_answers){0, NULL, NULL};
    if (!es_run(p)) return NULL;
    if (!p->decoder) return &p->answers;
    if (!decode(p)) return NULL;
    bool ok = p->model->decoder->gives == ES_MASK ? spread_mask(p, placed) : list_found(p, placed, min_score);
    return ok ? &p->answers : NULL;
}
