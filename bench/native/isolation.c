/* isolation.c: how much memory one tenant can keep from the others. */
#include "bench/native/groups.h"

#include <malloc.h>
#include <sqlite3.h>

#define SLAB_BYTES (64 * KIB)
#define LIVE_MAX_BYTES (16 * MIB)
#define FOOTPRINT_MAX_BYTES (24 * MIB)
#define BIG_BYTES (256 * MIB)

static void **link_object(void **object, size_t size_bytes, void **list)
{
    memset(object, 1, size_bytes);
    *object = list;
    return object;
}

/* Fills the tenant with each size in turn, and keeps one small object in every 64 KiB. */
static void *fragment(void *tenant)
{
    cgm_scope scope = enter(*(cgm_group *)tenant);
    for (size_t size_bytes = 16; size_bytes <= 4 * MIB; size_bytes += size_bytes / 4) {
        void **list = NULL;
        for (void **object; (object = malloc(size_bytes)) != NULL;)
            list = link_object(object, size_bytes, list);
        for (uintptr_t last = 0; list != NULL;) {
            void **object = list;
            uintptr_t slab = (uintptr_t)object / SLAB_BYTES;
            list = *object;
            if (slab == last || size_bytes > 8 * KIB)
                free(object);
            last = slab;
        }
    }
    cgm_leave(scope);
    return NULL;
}

/* The harness takes the peak RSS, so nothing here trims or samples. */
static void fragmenting(const size_t *thread_count)
{
    pthread_t *threads = map_table(*thread_count, sizeof *threads);
    cgm_group tenant = make_tenant(0, LIVE_MAX_BYTES);
    require(cgm_set(tenant, CGM_FOOTPRINT_MAX, FOOTPRINT_MAX_BYTES) == 0, "cgm_set");
    report("before_bytes", resident_bytes());
    report("allowed_bytes", FOOTPRINT_MAX_BYTES);
    for (size_t i = 0; i < *thread_count; i++)
        threads[i] = start_thread(fragment, &tenant);
    for (size_t i = 0; i < *thread_count; i++)
        join_thread(threads[i]);
}

static void report_leftover(double before_bytes, cgm_group big, cgm_group small)
{
    require(cgm_remove(big) == 0, "cgm_remove");
    malloc_trim(0);
    report("left_bytes", resident_bytes() - before_bytes);
    report("live_bytes", figure(small, CGM_LIVE));
}

static void dropped(const size_t *one_in)
{
    cgm_group big = make_tenant(0, BIG_BYTES);
    cgm_group small = make_tenant(1, BIG_BYTES);
    double before_bytes = resident_bytes();
    uint64_t random = 1;
    void **list = NULL;
    for (size_t i = 0;; i++) {
        size_t size_bytes = random_size(&random, 16, 512);
        void **object = cgm_malloc(big, size_bytes);
        if (object == NULL)
            break;
        list = link_object(object, size_bytes, list);
        if (i % *one_in == 0)
            memset(checked(cgm_malloc(small, size_bytes)), 1, size_bytes);
    }
    for (void **next; list != NULL; list = next) {
        next = *list;
        free(list);
    }
    report_leftover(before_bytes, big, small);
}

static void execute(cgm_group tenant, sqlite3 **database, const char *statement)
{
    cgm_scope scope = enter(tenant);
    if (*database == NULL)
        require(sqlite3_open(":memory:", database) == SQLITE_OK, "sqlite3_open");
    require(sqlite3_exec(*database, statement, NULL, NULL, NULL) == SQLITE_OK, statement);
    cgm_leave(scope);
}

/* The same with two databases in memory. */
static void dropped_database(const size_t *one_in)
{
    const char *create = "CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT)";
    const char *insert = "INSERT INTO notes(body) VALUES (hex(zeroblob(450)))";
    cgm_group tenants[] = {make_tenant(0, CGM_UNLIMITED), make_tenant(1, CGM_UNLIMITED)};
    sqlite3 *databases[2] = {NULL};
    double before_bytes = resident_bytes();
    for (size_t i = 0; i < 2; i++)
        execute(tenants[i], &databases[i], create);
    for (size_t row = 0; row < BIG_BYTES / KIB / 2; row++) {
        execute(tenants[0], &databases[0], insert);
        if (row % *one_in == 0)
            execute(tenants[1], &databases[1], insert);
    }
    sqlite3_close(databases[0]);
    report_leftover(before_bytes, tenants[0], tenants[1]);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"fragmenting", 1, fragmenting},           /* THREADS */
        {"dropped", 1, dropped},                   /* ONE_IN */
        {"dropped-database", 1, dropped_database}, /* ONE_IN */
    };
    return run_command(commands, COUNT_OF(commands), argc, argv);
}
