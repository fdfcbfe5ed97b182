// answers BUNDLE [FILE WIDTH HEIGHT]...: a line of JSON with all the answers for each file of RGB bytes.
// Each row has five spare bytes. A file called "reset" resets the model instead.
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "model.h"

template <typename T> static void list(const T *values, size_t count) {
    std::cout << "[";
    for (size_t i = 0; i < count; i++) std::cout << (i ? "," : "") << +values[i];
    std::cout << "]";
}

static void bytes_of(const std::string &text) { list(reinterpret_cast<const uint8_t *>(text.data()), text.size()); }

int main(int argc, char **argv) {
    es_predictor *predictor = es_open(&MODEL, argv[1]);
    if (!predictor) return 1;
    std::cout.precision(9);
    for (int arg = 2; arg < argc; arg += 3) {
        if (argv[arg] == std::string("reset")) {
            es_reset(predictor);
            continue;
        }
        std::ifstream file(argv[arg], std::ios::binary);
        std::vector<uint8_t> pixels(std::istreambuf_iterator<char>(file), {});
        int width = std::stoi(argv[arg + 1]), height = std::stoi(argv[arg + 2]);
        const es_answers *answers = es_predict(predictor, {pixels.data(), width, height, size_t(3 * width + 5)}, 0.25f);
        if (!answers) return 1;
        std::cout << "{\"found\":[";
        for (int i = 0; i < answers->count; i++) {
            const es_found &found = answers->found[i];
            std::cout << (i ? "," : "") << "{\"class\":" << found.class_index << ",\"score\":" << found.score;
            std::cout << ",\"box\":", list(found.box, 4);
            std::cout << ",\"name\":", bytes_of(es_class_name(&MODEL, found.class_index));
            std::cout << "}";
        }
        std::cout << "],\"mask\":", list(answers->mask, answers->mask ? size_t(width) * height : 0);
        std::cout << ",\"outputs\":[";
        for (int i = 0; !MODEL.decoder && i < MODEL.output_count; i++)
            std::cout << (i ? "," : ""), list(es_output(predictor, i), MODEL.outputs[i].count);
        std::cout << "]}\n";
    }
    es_close(predictor);
}
