#include "alloc/slab/size_class.h"

#define TWICE(class) class, class
#define TIMES_4(class) TWICE(class), TWICE(class)
#define TIMES_8(class) TIMES_4(class), TIMES_4(class)
#define TIMES_16(class) TIMES_8(class), TIMES_8(class)
#define TIMES_32(class) TIMES_16(class), TIMES_16(class)
#define TIMES_64(class) TIMES_32(class), TIMES_32(class)
#define DOUBLING(TIMES, first)                                                                     \
    TIMES(first), TIMES((first) + 1), TIMES((first) + 2), TIMES((first) + 3)

/* step_of as a table, which works before start-up and costs the fast path one load. */
const uint8_t size_class_by_step[] = {
    0,
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    DOUBLING(TWICE, 8),
    DOUBLING(TIMES_4, 12),
    DOUBLING(TIMES_8, 16),
    DOUBLING(TIMES_16, 20),
    DOUBLING(TIMES_32, 24),
    DOUBLING(TIMES_64, 28),
};

const uint16_t size_class_bytes[] = {
    16,  32,  48,  64,   80,   96,   112,  128,  160,  192,  224,  256,  320,  384,  448,  512,
    640, 768, 896, 1024, 1280, 1536, 1792, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192,
};
