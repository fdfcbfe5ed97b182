/* From a picture's pixels, or from tensors, to a bundle's answers, for C and C++. model.h describes the model.
 * A function that fails says why on stderr, and returns NULL or false. Use a predictor from one thread at a time. */
#ifndef EDGESHIP_H
#define EDGESHIP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { ES_FLOAT32, ES_INT8, ES_UINT8, ES_INT16, ES_INT32, ES_INT64, ES_BOOL, ES_OTHER } es_type;
typedef enum { ES_RGB, ES_BGR, ES_GREY } es_channels;
typedef enum { ES_EXACT_SIZE, ES_STRETCH, ES_CROP, ES_LETTERBOX } es_resize;
typedef enum { ES_NEAREST, ES_BILINEAR, ES_BICUBIC } es_interpolation;
typedef enum { ES_LABELS, ES_BOXES, ES_MASK } es_reading;

/* An input or an output of the source model, and where the model file keeps it. */
typedef struct {
    const char *name;
    int rank;
    const size_t *shape;
    size_t count;          /* of its values */
    int tensor;            /* its place among the file's inputs or outputs; -1 for an input that nothing reads */
    es_type type;          /* in the file */
    const size_t *strides; /* in the file: how many values apart the steps along each axis of `shape` are */
    float scale;           /* real value = scale * (stored - zero_point); 0 unless it is quantised */
    int zero_point;
    int fed_from; /* for a streaming model's state, the output of the step before; otherwise -1 */
} es_port;

/* How a picture becomes an input: it is resized, then each channel is (pixel - mean) * scale. */
typedef struct {
    int input;
    int width, height;
    es_channels channels;
    bool channels_last;
    es_resize resize;
    es_interpolation interpolation;
    double crop_fraction;
    int pad_value;
    bool centred; /* whether a letterbox pads both sides, or only the right and the bottom */
    float mean[3], scale[3];
} es_recipe;

/* A second, small model, from the first frame of some outputs, as floats, to the answers. */
typedef struct {
    es_reading gives;
    const char *file;
    int read_count;
    const int *reads; /* the output for each of its inputs */
    int mask_width, mask_height;
} es_decoder;

typedef struct {
    const char *signature; /* of all this but the tensors' scales and zero points */
    const char *file;
    const char *const *delegate; /* NULL, or a library, then its options as keys and values, then NULL */
    int input_count;
    const es_port *inputs;
    int output_count;
    const es_port *outputs;
    const es_recipe *recipe;   /* NULL unless the model takes one picture */
    const es_decoder *decoder; /* NULL if its outputs are plain numbers */
    int class_count;
    const char *const *class_names; /* in UTF-8; "" for a class without a name */
} es_model;

/* Red, green and blue bytes. A row starts `stride` bytes after the one above it. */
typedef struct {
    const uint8_t *pixels;
    int width, height;
    size_t stride;
} es_picture;

/* A label, or an object with its left, top, right and bottom in the picture's pixels. */
typedef struct {
    int class_index;
    float score;
    float box[4];
} es_found;

typedef struct {
    int count;
    const es_found *found; /* the best first */
    const int32_t *mask;   /* NULL, or the class of each of the picture's pixels; -1 where a crop left it out */
} es_answers;

typedef struct es_predictor es_predictor;

/* Refuses a bundle that `model` does not describe. One that differs only in weights and scales is taken. */
es_predictor *es_open(const es_model *model, const char *bundle);
void es_close(es_predictor *predictor);

/* Boxes under `min_score` are left out. The answers are valid until the next run. */
const es_answers *es_predict(es_predictor *predictor, es_picture picture, float min_score);
const char *es_class_name(const es_model *model, int class_index); /* "" if it has none */

/* For any model: fill each input, run, and read outputs. All are real values in the source model's layout. */
float *es_input(es_predictor *predictor, int index);
bool es_run(es_predictor *predictor);
const float *es_output(es_predictor *predictor, int index); /* valid until the next run, also after es_predict */
void es_reset(es_predictor *predictor);                     /* forgets a streaming model's state */

#ifdef __cplusplus
}
#endif

#endif
