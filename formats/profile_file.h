/*
 * profile_file.h: one process's samples, as the library writes them and the command reads them.
 *
 * The file is a header and then records, which are only ever added. A record names an earlier one
 * by its offset in the file. Change nothing here without a new PROFILE_FORMAT.
 *
 * A group's peak and its latest refusal are *moments*, on a clock that ticks at each change of a
 * site. Taking a moment copies nothing. Instead a site, just before it changes, saves its amount
 * for every moment that has been taken since its last change.
 */
#ifndef FORMATS_PROFILE_FILE_H
#define FORMATS_PROFILE_FILE_H

#include <cgmalloc.h>

#define PROFILE_MAGIC "cgmalloc samples"
#define PROFILE_MAGIC_BYTES 16
#define PROFILE_FORMAT 1
#define PROFILE_SUFFIX ".cgmprof"

#define PROFILE_FILE_BYTES_MAX ((uint64_t)32 << 20)
#define PROFILE_FRAMES_MAX 64
#define PROFILE_BUILD_ID_MAX 32
#define PROFILE_ONE_OBJECT 1024 /* Estimates of counts are kept in fractions. */

/* A frame is a module's offset, over 8, above an address as that module's own file gives it. */
#define PROFILE_ADDRESS_BITS 40

struct profile_header {
    char magic[PROFILE_MAGIC_BYTES];
    uint32_t format;
    uint32_t pid;
    uint64_t file_bytes; /* Most of it is a hole. */
    uint64_t used_bytes; /* Rises once a record is whole. */
    uint64_t interval_bytes;
    uint64_t started_ns; /* Since 1970. */
    uint64_t lost_samples;
    uint64_t is_on_shared_ledger;
};

enum profile_kind {
    PROFILE_MODULE = 1,
    PROFILE_GROUP,
    PROFILE_SITE
};

struct profile_record {
    uint32_t kind;
    uint32_t bytes; /* A multiple of 8. */
};

struct profile_module {
    struct profile_record record;
    uint64_t bias; /* Where it was first seen loaded. */

    /* These two identify a file that has no build id. */
    uint64_t file_bytes;
    uint64_t modified_ns;

    uint64_t build_id_bytes;
    uint8_t build_id[PROFILE_BUILD_ID_MAX];
    char path[];
};

enum profile_moment {
    PROFILE_PEAK,
    PROFILE_REFUSAL,
    PROFILE_MOMENTS
};

/* The figures cover the subtree. */
struct profile_group {
    struct profile_record record;
    cgm_group handle;
    uint32_t parent; /* 0 for the root. */
    uint32_t depth;
    uint64_t live_bytes;
    uint64_t peak_bytes;
    uint64_t moments[PROFILE_MOMENTS]; /* 0 if there has been none. */
    uint64_t refusals;                 /* The ledger's count, when it was last read. */
    uint64_t own_refusals;             /* Those of the group's own limits. */
    char name[CGM_NAME_MAX + 1];
};

struct profile_amount {
    uint64_t bytes;
    uint64_t count;
};

/* One stack in one group. After the frames come its saved amounts: see profile_saved. */
struct profile_site {
    struct profile_record record;
    uint32_t group;
    uint32_t frame_count;
    uint64_t changed;
    struct profile_amount allocated;
    struct profile_amount live;
    uint64_t frames[]; /* Innermost first. */
};

static inline size_t profile_site_bytes(size_t frame_count, size_t group_depth)
{
    return sizeof(struct profile_site) + frame_count * sizeof(uint64_t) +
           (group_depth + 1) * PROFILE_MOMENTS * sizeof(struct profile_amount);
}

/* What the site held at a moment of `level`, its group or an ancestor, if it has changed since. */
static inline struct profile_amount *
profile_saved(struct profile_site *site, const struct profile_group *level, unsigned moment)
{
    struct profile_amount *saved = (void *)(site->frames + site->frame_count);

    return &saved[level->depth * PROFILE_MOMENTS + moment];
}

/* The module is 0 for code that no file holds. */
static inline uint64_t profile_frame(uint32_t module, uint64_t address)
{
    return (uint64_t)(module / 8) << PROFILE_ADDRESS_BITS | address;
}

static inline uint32_t profile_frame_module(uint64_t frame)
{
    return (uint32_t)(frame >> PROFILE_ADDRESS_BITS) * 8;
}

static inline uint64_t profile_frame_address(uint64_t frame)
{
    return frame % ((uint64_t)1 << PROFILE_ADDRESS_BITS);
}

_Static_assert(sizeof(struct profile_header) == 72, "format 1");
_Static_assert(sizeof(struct profile_module) == 72, "format 1");
_Static_assert(sizeof(struct profile_group) == 152, "format 1");
_Static_assert(sizeof(struct profile_site) == 56, "format 1");

#endif
