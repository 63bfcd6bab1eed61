/*
 * lru_cache.c: a cache that tenants share, and that has no size limit of its own.
 *
 * Each entry is charged to the tenant that stored it. When memory runs short, cgmalloc chooses
 * which tenant gives and how much, and the shrinker only evicts that tenant's oldest entries.
 * The program checks each step, and exits with 1 if one went otherwise.
 */
#include <cgmalloc.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define MIB ((uint64_t)1 << 20)
#define ENTRY_BYTES 4096
#define BUCKET_COUNT 4096

/* ---- The cache ---- */

struct entry {
    LIST_ENTRY(entry) in_bucket;
    TAILQ_ENTRY(entry) by_age;
    struct tenant *tenant;
    uint64_t key;
    char value[];
};

#define VALUE_BYTES (ENTRY_BYTES - sizeof(struct entry))

struct tenant {
    const char *name;
    cgm_group group;
    TAILQ_HEAD(, entry) entries; /* Least recently used first. */
};

/*
 * Guards the buckets and every tenant's entries. A direct shrinker runs inside malloc, so
 * nothing may allocate while holding a lock that the shrinker takes.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, entry) buckets[BUCKET_COUNT];

static bool cache_get(struct tenant *tenant, uint64_t key, char *value)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = LIST_FIRST(&buckets[key % BUCKET_COUNT]);

    while (entry != NULL && (entry->tenant != tenant || entry->key != key))
        entry = LIST_NEXT(entry, in_bucket);
    if (entry != NULL) {
        TAILQ_REMOVE(&tenant->entries, entry, by_age);
        TAILQ_INSERT_TAIL(&tenant->entries, entry, by_age);
        memcpy(value, entry->value, VALUE_BYTES);
    }
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

/* A value that does not fit is simply not cached. */
static void cache_put(struct tenant *tenant, uint64_t key, const char *value)
{
    struct entry *entry = cgm_malloc(tenant->group, ENTRY_BYTES);

    if (entry == NULL)
        return;
    entry->tenant = tenant;
    entry->key = key;
    memcpy(entry->value, value, VALUE_BYTES);

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&buckets[key % BUCKET_COUNT], entry, in_bucket);
    TAILQ_INSERT_TAIL(&tenant->entries, entry, by_age);
    pthread_mutex_unlock(&lock);
}

static void cache_shrink(cgm_group group, size_t bytes, void *arg)
{
    struct tenant *tenant = arg;

    (void)group;
    pthread_mutex_lock(&lock);
    struct entry *oldest = TAILQ_FIRST(&tenant->entries);

    for (size_t freed = 0; freed < bytes && oldest != NULL; freed += ENTRY_BYTES) {
        struct entry *next = TAILQ_NEXT(oldest, by_age);

        TAILQ_REMOVE(&tenant->entries, oldest, by_age);
        LIST_REMOVE(oldest, in_bucket);
        cgm_free(oldest);
        oldest = next;
    }
    pthread_mutex_unlock(&lock);
}

/* ---- A server that uses it ---- */

static void expect(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "lru_cache: expected %s\n", what);
        exit(1);
    }
}

static uint64_t figure(cgm_group group, cgm_key key)
{
    uint64_t value = 0;

    expect(cgm_get(group, key, &value) == 0, "to read a figure");
    return value;
}

static void add_tenant(struct tenant *tenant, cgm_group parent, const char *name, const char *low)
{
    tenant->name = name;
    tenant->group = cgm_create(parent, name, 0);
    TAILQ_INIT(&tenant->entries);
    expect(cgm_write(tenant->group, "memory.low", low) == 0 &&
               cgm_add_shrinker(tenant->group, cache_shrink, tenant, CGM_SHRINK_DIRECT) == 0,
           "to add a tenant");
}

/* Asks for that many bytes of keys, in order. Returns the percentage that were cached. */
static uint64_t serve(struct tenant *tenant, uint64_t bytes)
{
    uint64_t key_count = bytes / ENTRY_BYTES;
    uint64_t hit_count = 0;
    char value[VALUE_BYTES] = {0};

    for (uint64_t key = 0; key < key_count; key++) {
        if (cache_get(tenant, key, value)) {
            expect(strtoull(value, NULL, 10) == key, "the value that was stored");
            hit_count++;
        } else {
            snprintf(value, sizeof(value), "%" PRIu64, key);
            cache_put(tenant, key, value);
        }
    }

    uint64_t hit_percent = 100 * hit_count / key_count;

    printf("  %-8s hits %3" PRIu64 "%%, holds %5" PRIu64 " KiB\n", tenant->name, hit_percent,
           figure(tenant->group, CGM_LIVE) / 1024);
    return hit_percent;
}

int main(void)
{
    cgm_group cache = cgm_create(cgm_home(), NULL, 0);
    struct tenant paying;
    struct tenant trial;
    struct tenant crawler;

    expect(cgm_write(cache, "memory.max", "16M") == 0, "to set the budget");
    add_tenant(&paying, cache, "paying", "6M");
    add_tenant(&trial, cache, "trial", "0");
    add_tenant(&crawler, cache, "crawler", "0");

    puts("Two tenants warm up in a cache of 16 MiB. Only the first has a memory.low.");
    serve(&paying, 4 * MIB);
    serve(&trial, 4 * MIB);
    expect(serve(&paying, 4 * MIB) == 100 && serve(&trial, 4 * MIB) == 100, "room for both");

    puts("A crawler reads 64 MiB. It pushes out the trial tenant, but not the paying one.");
    serve(&crawler, 64 * MIB);
    expect(serve(&paying, 4 * MIB) == 100, "the protected tenant to keep everything");
    expect(serve(&trial, 4 * MIB) < 10, "the unprotected tenant to lose its entries");
    expect(figure(cache, CGM_PEAK) <= 16 * MIB, "the budget to hold");
    expect(figure(cache, CGM_EVENTS_OOM) == 0, "eviction in place of refusal");

    puts("The budget drops to 2 MiB. With nothing else left, the paying tenant gives too.");
    expect(cgm_write(cache, "memory.max", "2M") == 0, "to lower the budget");
    expect(figure(cache, CGM_LIVE) == 2 * MIB && figure(paying.group, CGM_LIVE) == 2 * MIB,
           "the protected tenant to give last");
    expect(figure(paying.group, CGM_EVENTS_LOW) > 0, "a low event");
    serve(&paying, 4 * MIB);

    expect(cgm_reclaim(cache, figure(cache, CGM_LIVE)) == 0, "to empty the cache");
    expect(cgm_remove(paying.group) == 0 && cgm_remove(trial.group) == 0 &&
               cgm_remove(crawler.group) == 0 && cgm_remove(cache) == 0,
           "to remove the groups, and with them the shrinkers");
    return 0;
}
