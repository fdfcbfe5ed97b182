/* example BUNDLE PICTURE.ppm: prints the model's answers. `ffmpeg -i street.jpg street.ppm` makes such a picture. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

/* An application has its camera's pixels instead. */
static uint8_t *read_ppm(const char *path, int *width, int *height) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    uint8_t *pixels = NULL;
    int most;
    bool is_ppm = getc(file) == 'P' && getc(file) == '6' && fscanf(file, " #%*[^\n]") != EOF;
    if (is_ppm && fscanf(file, "%5d %5d %3d%*c", width, height, &most) == 3 && most == 255) {
        size_t count = *width > 0 && *height > 0 ? (size_t)*width * *height : 0;
        if ((pixels = calloc(count, 3)) && fread(pixels, 3, count, file) < count) free(pixels), pixels = NULL;
    }
    fclose(file);
    return pixels;
}

int main(int argc, char **argv) {
    int width, height;
    uint8_t *pixels = argc == 3 ? read_ppm(argv[2], &width, &height) : NULL;
    if (!pixels) return fprintf(stderr, "Give a bundle's folder, and a whole binary PPM picture of 8 bits.\n"), 2;

    es_predictor *predictor = es_open(&MODEL, argv[1]);
    es_picture picture = {pixels, width, height, (size_t)3 * width};
    const es_answers *answers = predictor ? es_predict(predictor, picture, 0.25f) : NULL;

    for (int i = 0; answers && i < answers->count; i++) {
        const es_found *found = &answers->found[i];
        printf("class %d score %.4f ", found->class_index, found->score);
        if (MODEL.decoder->gives == ES_BOXES)
            printf("at %.2f %.2f %.2f %.2f ", found->box[0], found->box[1], found->box[2], found->box[3]);
        puts(es_class_name(&MODEL, found->class_index));
    }
    if (answers && answers->mask)
        printf("class %d at the centre\n", (int)answers->mask[(size_t)(height / 2) * width + width / 2]);
    for (int i = 0; answers && !MODEL.decoder && i < MODEL.output_count; i++) {
        const float *values = es_output(predictor, i);
        if (values) printf("%s: %zu values, from %g\n", MODEL.outputs[i].name, MODEL.outputs[i].count, values[0]);
    }

    int status = answers ? 0 : 1;
    es_close(predictor);
    free(pixels);
    return status;
}
