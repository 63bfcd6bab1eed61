#include "alloc/slab/poison.h"

#define POISON_WORD 0xDEADF3EEDEADF3EEU
#define PATH_TEXT_BYTES 256

void (*describe_owner)(owner_id owner, struct text *text);

void report_misuse(const char *fault, const void *pointer, owner_id owner)
{
    char path[PATH_TEXT_BYTES];
    struct text text = text_in(path, sizeof(path));

    if (!CGM_DEBUG || owner == OWNER_NONE)
        report_and_abort("%s %p", fault, pointer);
    describe_owner(owner, &text);
    report_and_abort("%s %p, owned by group %s", fault, pointer, path);
}

/* The pattern depends on the address, so that a copy of uninitialised bytes does not look freed. */
static uint64_t poison_for(const uint64_t *word)
{
    return POISON_WORD ^ (uintptr_t)word;
}

void poison_fill(void *start, size_t bytes)
{
    uint64_t *words = start;

    for (size_t i = 0; i < bytes / sizeof(*words); i++)
        words[i] = poison_for(&words[i]);
}

bool poison_is_intact(const void *start, size_t bytes)
{
    const uint64_t *words = start;

    for (size_t i = 0; i < bytes / sizeof(*words); i++) {
        if (words[i] != poison_for(&words[i]))
            return false;
    }
    return true;
}

void poison_check(const void *start, size_t bytes, owner_id owner)
{
    if (!poison_is_intact(start, bytes))
        report_misuse("write after free to", start, owner);
}
