/* Fitting a picture into the model's input as calibration did, and the way back for boxes and masks. */
#ifndef ES_PICTURE_H
#define ES_PICTURE_H

#include "edgeship.h"

/* Where a picture lies in the input, along one axis. */
typedef struct {
    int picture, model, scaled, offset;
} es_span;

typedef struct {
    es_span x, y;
} es_placement;

es_placement es_place(const es_recipe *recipe, int width, int height);

/* Writes one frame of the input. It fails only for want of memory. */
bool es_preprocess(const es_recipe *recipe, es_picture picture, es_placement placed, float *frame);

/* A coordinate of the input as one of the picture, stopped at its edges. */
double es_in_picture(es_span span, double coordinate);

/* Which of `count` cells over the input holds the centre of the picture's pixel, or -1. */
int es_cell_at(es_span span, int pixel, int count);

#endif
