/*
 * sample_file.h: the mapped file, and an index of its records. All of it needs RANK_PROFILE.
 *
 * No descriptor is kept, since programs close those that they do not know.
 */
#ifndef ALLOC_PROFILE_SAMPLE_FILE_H
#define ALLOC_PROFILE_SAMPLE_FILE_H

#include "base/compiler.h"
#include "formats/profile_file.h"

INTERNAL struct profile_header *sample_file; /* NULL while there is none. */

/* Makes the folder if need be, and a new file in it. Returns 0 or an error number. */
int sample_file_create(const char *folder, uint32_t pid, uint64_t interval_bytes);
void sample_file_forget(void);

static inline void *record_at(uint32_t offset)
{
    return (char *)sample_file + offset;
}

/* Records are found by a 64-bit hash of what they stand for. Returns 0 if there is none. */
uint32_t record_find(uint64_t key);

/* A zeroed record, or NULL if the file or the disk is full. Fill it in, then publish it. */
void *record_begin(enum profile_kind kind, size_t bytes);
uint32_t record_publish(uint64_t key);

static inline uint64_t key_mix(uint64_t key, uint64_t word)
{
    key = (key ^ word) * 0x9E3779B97F4A7C15U;
    key = (key ^ key >> 32) * 0xD6E8FEB86659FD93U;
    return key ^ key >> 32;
}

#endif
