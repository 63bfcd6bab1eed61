/*
 * sample_file.h: the mapped file, and an index of its records. All of it needs RANK_PROFILE.
 *
 * No descriptor is kept, since programs close those that they do not know.
 */
#ifndef ALLOC_PROFILE_SAMPLE_FILE_H
#define ALLOC_PROFILE_SAMPLE_FILE_H

#include "base/compiler.h"
#include "formats/profile_file.h"

#include <limits.h>
#include <string.h>

INTERNAL struct profile_header *sample_file; /* NULL while there is none. */
INTERNAL char sample_folder[PATH_MAX];       /* Absolute, as the program may change directory. */

/* Makes the folder if need be, and a new file in it. Returns 0 or an error number. */
int sample_file_create(uint32_t pid, uint64_t interval_bytes);
void sample_file_forget(void);

/* Any process's file, or with a pid of 0 the board. Returns a descriptor or a negated error. */
long sample_file_open(uint32_t pid, uint64_t started_ns, int flags);
long sample_file_map(long descriptor, size_t bytes); /* An address, or the same. */

#define FOR_EACH_RECORD(record)                                                                    \
    for (struct profile_record * (record) = record_at(sizeof(*sample_file));                       \
         (record) != record_at((uint32_t)sample_file->used_bytes);                                 \
         (record) = (void *)((char *)(record) + (record)->bytes))

static inline void *record_at(uint32_t offset)
{
    return (char *)sample_file + offset;
}

/* Records are found by a 64-bit hash of what they stand for. Returns 0 if there is none. */
uint32_t record_find(uint64_t key);

/* A zeroed record, or NULL if the file or the disk is full. Fill it in, then publish it. */
void *record_begin(uint64_t key, size_t bytes);
uint32_t record_publish(enum profile_kind kind);

/* Frees all records but those that `choose` keeps. False if it is too soon after the last sweep. */
bool records_sweep(void (*choose)(void));

/* The epoch of a record that the present sweep keeps. */
static inline uint16_t next_epoch(void)
{
    return (uint16_t)(sample_file->epoch + 1);
}

INTERNAL unsigned name_readers; /* Threads that read modules and functions without the lock. */

static inline uint64_t key_mix(uint64_t key, uint64_t word)
{
    key = (key ^ word) * 0x9E3779B97F4A7C15U;
    key = (key ^ key >> 32) * 0xD6E8FEB86659FD93U;
    return key ^ key >> 32;
}

static inline uint64_t key_mix_bytes(uint64_t key, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, bytes + i, min_u64(count - i, sizeof(word)));
        key = key_mix(key, word);
    }
    return key_mix(key, count);
}

#endif
