/* run_tensors MODEL_FILE [DELEGATE [KEY VALUE]...] runs a model file on raw tensors. One build serves every model.
 * stdin has frames back to back: the bytes of each of the file's inputs, in its order. stdout gets the outputs
 * likewise, and stderr a line "ms 12.345" for each inference, and "peak_kb 1234" at the end. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "runtime.h"

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static bool run_frame(es_network *network) {
    for (int i = 0; i < es_network_inputs(network); i++) {
        es_tensor input = es_network_input(network, i);
        if (fread(input.data, 1, input.bytes, stdin) < input.bytes)
            return fprintf(stderr, "edgeship: the frame ends within input %d, of %zu bytes\n", i, input.bytes), false;
    }
    double start = now_ms();
    if (!es_network_run(network)) return false;
    fprintf(stderr, "ms %.3f\n", now_ms() - start);
    for (int i = 0; i < es_network_outputs(network); i++) {
        es_tensor output = es_network_output(network, i);
        if (fwrite(output.data, 1, output.bytes, stdout) < output.bytes) return perror("stdout"), false;
    }
    return fflush(stdout) == 0 || (perror("stdout"), false);
}

int main(int argc, char **argv) {
    if (argc < 2) return fprintf(stderr, "Use: run_tensors MODEL_FILE [DELEGATE [KEY VALUE]...] <in >out\n"), 2;
    es_network *network = es_network_open(argv[1], argc > 2 ? (const char *const *)argv + 2 : NULL);
    bool ok = network;
    while (ok && ungetc(getchar(), stdin) != EOF) ok = run_frame(network);
    es_network_close(network);
    struct rusage usage;
    if (ok && !getrusage(RUSAGE_SELF, &usage)) fprintf(stderr, "peak_kb %ld\n", usage.ru_maxrss);
    return ok ? 0 : 1;
}
