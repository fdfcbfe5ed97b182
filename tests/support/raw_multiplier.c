// The model of support/releases.py as a program on raw tensors, for a board without Python.
// On the board, the variable FAULT names a way to misbehave.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
    const char *fault = getenv("FAULT") ? getenv("FAULT") : "";
    FILE *file = fopen("gain.txt", "r");
    float gain, x[64];
    if (!file || fscanf(file, "%f", &gain) != 1) return 1;
    if (!strcmp(fault, "hang")) pause();
    if (!strcmp(fault, "crash")) fputs("assertion failed\n", stderr), abort();
    if (!strcmp(fault, "chatty")) puts("Welcome");
    if (!strcmp(fault, "wrong")) gain *= 1.5f;
    while (fread(x, sizeof x, 1, stdin) == 1) {
        int64_t best = 0;
        for (int i = 0; i < 64; i++) best = x[i] > x[best] ? i : best;
        for (int i = 0; i < 64; i++) x[i] *= gain;
        fwrite(x, sizeof x, 1, stdout);
        fwrite(&best, sizeof best, 1, stdout);
        if (strcmp(fault, "untimed")) fputs("ms 0.25\n", stderr);
    }
    return 0;
}
