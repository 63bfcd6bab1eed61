/* checks.h: what the tests of the public interface ask again and again. */
#ifndef TESTS_API_CHECKS_H
#define TESTS_API_CHECKS_H

#include "tests/support/test.h"

/* From a slab, from a span and with a mapping of its own. Each is its own usable size. */
#define EACH_KIND_OF_SIZE                                                                          \
    {                                                                                              \
        16, 1024, 8 * KIB, 12 * KIB, 1 * MIB, 20 * MIB                                             \
    }

#define assert_refused(call) assert_fails(call, NULL, ENOMEM)

#define assert_refused_by(reason, group)                                                           \
    do {                                                                                           \
        cgm_group refusing_group = 1;                                                              \
        assert_int_equal(cgm_last_refusal(&refusing_group), reason);                               \
        assert_int_equal(refusing_group, group);                                                   \
    } while (0)

#define assert_aligned(object, alignment)                                                          \
    do {                                                                                           \
        assert_non_null(object);                                                                   \
        assert_int_equal((uintptr_t)(object) % (alignment), 0);                                    \
    } while (0)

static inline cgm_group new_tenant(uint64_t max_bytes)
{
    return test_group(cgm_home(), max_bytes);
}

static inline cgm_group new_child(cgm_group parent)
{
    return test_group(parent, CGM_UNLIMITED);
}

static inline cgm_group stale_group(void)
{
    cgm_group group = new_child(cgm_home());

    assert_ok(cgm_remove(group));
    return group;
}

/* The group that a plain malloc on this thread is charged to, or 0 if it is refused. */
static inline cgm_group payer(void)
{
    void *object = malloc(16);
    cgm_group owner = object != NULL ? cgm_owner(object) : 0;

    free(object);
    return owner;
}

static inline bool all_bytes_are(const void *object, size_t size_bytes, unsigned char value)
{
    const unsigned char *bytes = object;

    return size_bytes == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size_bytes - 1) == 0);
}

/* Hides a deliberate mistake from the compiler's warnings. */
static inline size_t opaque_size(size_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

static inline void *opaque_pointer(void *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

#endif
