/* The resizing gives the bytes that Pillow 13 gives: its filter widens as a picture shrinks, and each of its two
 * passes rounds to 8 bits. A resizer without that smoothing shows the model other pictures than it was judged on. */
#include "picture.h"

#include <math.h>
#include <stdlib.h>

enum { FRACTION_BITS = 22 };

/* For each new pixel along an axis: the first old one that counts, how many do, and up to `most` weights. */
typedef struct {
    int most, *first, *count, *weights;
} filter;

static es_span span_of(const es_recipe *recipe, int picture, int model, double least_ratio, double most_ratio) {
    es_span span = {picture, model, model, 0};
    if (recipe->resize == ES_CROP) {
        span.scaled = (int)rint(picture * most_ratio / recipe->crop_fraction);
        span.offset = -((span.scaled - model) / 2);
    } else if (recipe->resize == ES_LETTERBOX) {
        span.scaled = (int)fmax(1, rint(picture * least_ratio));
        span.offset = recipe->centred ? (model - span.scaled) / 2 : 0;
    }
    return span;
}

es_placement es_place(const es_recipe *recipe, int width, int height) {
    double across = (double)recipe->width / width, down = (double)recipe->height / height;
    double least = fmin(across, down), most = fmax(across, down);
    return (es_placement){span_of(recipe, width, recipe->width, least, most),
                          span_of(recipe, height, recipe->height, least, most)};
}

double es_in_picture(es_span span, double coordinate) {
    return fmin(fmax((coordinate - span.offset) * span.picture / span.scaled, 0), span.picture);
}

int es_cell_at(es_span span, int pixel, int count) {
    double cell = floor(((pixel + 0.5) * span.scaled / span.picture + span.offset) / span.model * count);
    return cell >= 0 && cell < count ? (int)cell : -1;
}

/* The part of the input that the picture covers. */
static int start_of(es_span span) { return span.offset > 0 ? span.offset : 0; }
static int size_of(es_span span) { return span.scaled < span.model ? span.scaled : span.model; }

static double weight_at(es_interpolation method, double distance) {
    double x = fabs(distance);
    if (method == ES_BILINEAR) return fmax(1 - x, 0);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Free its `first`, which is NULL if there was no memory. */
static filter filter_for(es_span span, es_interpolation method) {
    int size = size_of(span);
    float from = (float)es_in_picture(span, 0), to = (float)es_in_picture(span, span.model);
    double step = (double)(to - from) / size, widening = fmax(step, 1);
    double reach = method == ES_BICUBIC ? 2 * widening : widening, walked = from + step / 2;
    filter f = {2 * (int)ceil(reach) + 1, NULL, NULL, NULL};
    if (!(f.first = malloc(sizeof(int) * size * (2 + f.most)))) return f;
    f.count = f.first + size, f.weights = f.count + size;
    for (int i = 0; i < size; i++, walked += step) {
        int *weights = f.weights + (size_t)i * f.most;
        if (method == ES_NEAREST) {
            f.first[i] = (int)fmin(walked, span.picture - 1), f.count[i] = 1, weights[0] = 1 << FRACTION_BITS;
            continue;
        }
        double centre = from + (i + 0.5) * step, total = 0;
        int first = f.first[i] = (int)fmax(centre - reach + 0.5, 0);
        int count = f.count[i] = (int)fmin(centre + reach + 0.5, span.picture) - first;
        for (int k = 0; k < count; k++) total += weight_at(method, (first + k - centre + 0.5) / widening);
        for (int k = 0; k < count; k++) {
            double share = weight_at(method, (first + k - centre + 0.5) / widening) / total;
            weights[k] = (int)lround(share * (1 << FRACTION_BITS));
        }
    }
    return f;
}

/* The new pixel `i` of a line whose old pixels are `step` bytes apart. */
static void blend(const filter *f, int i, const uint8_t *line, size_t step, uint8_t rgb[3]) {
    const int *weights = f->weights + (size_t)i * f->most, half = 1 << (FRACTION_BITS - 1);
    const uint8_t *old = line + f->first[i] * step;
    int sums[3] = {half, half, half};
    for (int k = 0; k < f->count[i]; k++, old += step)
        for (int c = 0; c < 3; c++) sums[c] += old[c] * weights[k];
    for (int c = 0; c < 3; c++) {
        int level = sums[c] < 0 ? 0 : sums[c] >> FRACTION_BITS;
        rgb[c] = (uint8_t)(level > 255 ? 255 : level);
    }
}

static void put(const es_recipe *recipe, const uint8_t rgb[3], size_t place, float *frame) {
    int depth = recipe->channels == ES_GREY ? 1 : 3;
    size_t area = (size_t)recipe->width * recipe->height;
    for (int c = 0; c < depth; c++) {
        int level = rgb[recipe->channels == ES_BGR ? 2 - c : c];
        if (depth == 1) level = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16; /* BT.601 */
        frame[recipe->channels_last ? place * depth + c : c * area + place] =
            (level - recipe->mean[c]) * recipe->scale[c];
    }
}

/* The picture with its rows or its columns resized. Its pixels are to be freed, and are NULL if there was no memory. */
static es_picture resized(es_picture from, es_span span, es_interpolation method, bool is_down) {
    int width = is_down ? from.width : size_of(span), height = is_down ? size_of(span) : from.height;
    filter f = filter_for(span, method);
    uint8_t *pixels = from.pixels && f.first ? malloc((size_t)3 * width * height) : NULL, *next = pixels;
    for (int y = 0; pixels && y < height; y++)
        for (int x = 0; x < width; x++, next += 3)
            if (is_down) blend(&f, y, from.pixels + 3 * x, from.stride, next);
            else blend(&f, x, from.pixels + y * from.stride, 3, next);
    free(f.first);
    return (es_picture){pixels, width, height, (size_t)3 * width};
}

bool es_preprocess(const es_recipe *recipe, es_picture picture, es_placement placed, float *frame) {
    int lost_rows = picture.height - size_of(placed.y), lost_columns = picture.width - size_of(placed.x);
    bool down_first = lost_rows > 0 && lost_rows > 2 * lost_columns;
    es_picture half = resized(picture, down_first ? placed.y : placed.x, recipe->interpolation, down_first);
    es_picture fitted = resized(half, down_first ? placed.x : placed.y, recipe->interpolation, !down_first);
    free((void *)half.pixels);
    if (!fitted.pixels) return false;
    uint8_t level = (uint8_t)recipe->pad_value, pad[3] = {level, level, level};
    for (int y = 0, row = -start_of(placed.y); y < recipe->height; y++, row++)
        for (int x = 0, column = -start_of(placed.x); x < recipe->width; x++, column++) {
            bool is_inside = row >= 0 && row < fitted.height && column >= 0 && column < fitted.width;
            const uint8_t *rgb = is_inside ? fitted.pixels + row * fitted.stride + 3 * column : pad;
            put(recipe, rgb, (size_t)y * recipe->width + x, frame);
        }
    free((void *)fitted.pixels);
    return true;
}
