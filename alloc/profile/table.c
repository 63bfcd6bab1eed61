#include "alloc/profile/table.h"

#include "base/meta.h"

#include <string.h>

#define FIRST_SLOT_COUNT 256

static size_t entry_bytes(const struct table *table)
{
    return table->entry_words * sizeof(uint64_t);
}

static size_t home_of(const struct table *table, uint64_t key)
{
    return key * 0x9E3779B97F4A7C15U >> (64 - log2_floor(table->slot_count));
}

/* The key's entry, or the empty slot where it would go. */
static uint64_t *probe(const struct table *table, uint64_t key)
{
    for (size_t i = home_of(table, key);; i = (i + 1) & (table->slot_count - 1)) {
        uint64_t *entry = table_slot(table, i);

        if (*entry == key || *entry == 0)
            return entry;
    }
}

uint64_t *table_find(const struct table *table, uint64_t key)
{
    uint64_t *entry = table->used_count == 0 ? NULL : probe(table, key);

    return entry != NULL && *entry != 0 ? entry : NULL;
}

static bool grow(struct table *table)
{
    struct table larger = *table;

    larger.slot_count = max_u64(2 * table->slot_count, FIRST_SLOT_COUNT);
    if (larger.slot_count > TABLE_SLOTS_MAX)
        return false;
    larger.words = meta_alloc(larger.slot_count * entry_bytes(table));
    if (larger.words == NULL)
        return false;
    for (size_t i = 0; i < table->slot_count; i++) {
        const uint64_t *entry = table_slot(table, i);

        if (*entry != 0)
            memcpy(probe(&larger, *entry), entry, entry_bytes(table));
    }
    table_clear(table);
    *table = larger;
    return true;
}

uint64_t *table_put(struct table *table, uint64_t key)
{
    if (table->used_count >= table->slot_count / 4 * 3 && !grow(table))
        return NULL;

    uint64_t *entry = probe(table, key);

    table->used_count += *entry == 0;
    *entry = key;
    return entry;
}

/* Later entries move back into the gap, so that no search stops short of its key. */
void table_remove(struct table *table, const uint64_t *entry)
{
    size_t mask = table->slot_count - 1;
    size_t gap = (size_t)(entry - table->words) / table->entry_words;

    for (size_t i = (gap + 1) & mask; *table_slot(table, i) != 0; i = (i + 1) & mask) {
        if (((i - home_of(table, *table_slot(table, i))) & mask) >= ((i - gap) & mask)) {
            memcpy(table_slot(table, gap), table_slot(table, i), entry_bytes(table));
            gap = i;
        }
    }
    memset(table_slot(table, gap), 0, entry_bytes(table));
    table->used_count--;
}

void table_clear(struct table *table)
{
    if (table->words != NULL)
        meta_free(table->words, table->slot_count * entry_bytes(table));
    *table = (struct table){.entry_words = table->entry_words};
}
