/* table.h: a hash table of bounded size, in memory that no group pays for. It takes no lock. */
#ifndef ALLOC_PROFILE_TABLE_H
#define ALLOC_PROFILE_TABLE_H

#include "base/compiler.h"

#define TABLE_SLOTS_MAX ((size_t)1 << 23) /* Three quarters of them can be used. */

/* An entry's first word is its key, which is never 0. Set `entry_words`, and zero the rest. */
struct table {
    size_t entry_words;
    size_t slot_count;
    size_t used_count;
    uint64_t *words;
};

static inline uint64_t *table_slot(const struct table *table, size_t index)
{
    return table->words + index * table->entry_words;
}

uint64_t *table_find(const struct table *table, uint64_t key); /* NULL if it is absent. */

/* The same, but adds an absent key, with its other words zero. NULL if the table cannot grow. */
uint64_t *table_put(struct table *table, uint64_t key);

void table_remove(struct table *table, const uint64_t *entry);
void table_clear(struct table *table);

#endif
