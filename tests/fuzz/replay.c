/* replay.c: stands in for libFuzzer. Runs each file that it is given, and a few variations. */
#include "tests/fuzz/fuzz.h"

#define VARIATION_COUNT 25

static void replay(const char *path, uint64_t *random)
{
    static uint8_t data[64 * KIB];
    FILE *file = fopen(path, "rb");

    if (file == NULL) {
        perror(path);
        exit(2);
    }

    size_t size = fread(data, 1, sizeof(data), file);

    test_require(feof(file));
    fclose(file);
    LLVMFuzzerTestOneInput(data, size);

    for (int i = 0; i < VARIATION_COUNT && size > 0; i++) {
        uint8_t *byte = &data[test_random_below(random, size)];
        uint8_t original = *byte;

        *byte = (uint8_t)test_random(random);
        LLVMFuzzerTestOneInput(data, size);
        *byte = original;
    }
}

int main(int argc, char **argv)
{
    uint64_t random = test_seed();

    if (argc < 2) {
        fprintf(stderr, "usage: %s INPUT...\n", argv[0]);
        return 2;
    }
    for (int i = 1; i < argc; i++)
        replay(argv[i], &random);
    return 0;
}
