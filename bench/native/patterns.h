/* patterns.h: the patterns that lie outside patterns.c. */
#ifndef BENCH_PATTERNS_H
#define BENCH_PATTERNS_H

#include "bench/native/harness.h"

void producer(const size_t *steps);
void inherit(const size_t *steps);
void visitors(const size_t *steps);
void exchange(const size_t *steps);
void skewed(const size_t *steps);

#endif
