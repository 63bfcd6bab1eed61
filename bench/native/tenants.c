/*
 * tenants.c: measurements through cgmalloc's own interface.
 *
 * The shim has put the process in a limited leaf; tenants are made below it.
 */
#include "bench/native/groups.h"
#include "bench/native/messages.h"

#include <stdatomic.h>

/* ---- Memory ---- */

static void empty_groups(const size_t *count)
{
    double before_bytes = resident_bytes();
    for (size_t i = 0; i < *count; i++)
        make_tenant(i, TENANT_MAX_BYTES);
    report("bytes_per_group", (resident_bytes() - before_bytes) / (double)*count);
}

/* The growth in RSS includes the groups themselves. Every byte is written. */
static void small_tenants(const size_t *arguments)
{
    void **objects = map_table(arguments[0], arguments[1] * sizeof *objects);
    double resident_before_bytes = resident_bytes();
    double live_before_bytes = figure(cgm_self(), CGM_LIVE);
    uint64_t random = 1;
    for (size_t tenant = 0; tenant < arguments[0]; tenant++) {
        cgm_scope scope = enter(make_tenant(tenant, TENANT_MAX_BYTES));
        for (size_t i = 0; i < arguments[1]; i++) {
            size_t size_bytes = random_size(&random, 16, 8 * KIB);
            *objects++ = memset(checked(malloc(size_bytes)), 1, size_bytes);
        }
        cgm_leave(scope);
    }
    double grown_bytes = resident_bytes() - resident_before_bytes;
    report("resident_per_live", grown_bytes / (figure(cgm_self(), CGM_LIVE) - live_before_bytes));
}

/* RSS is compared from a tenth of the way in, when every size class has its slab. */
static void cycles(const size_t *count)
{
    double live_before_bytes = figure(cgm_self(), CGM_LIVE);
    double warm_bytes = 0;
    uint64_t random = 1;
    for (size_t cycle = 0; cycle < *count; cycle++) {
        if (cycle == *count / 10)
            warm_bytes = resident_bytes();
        cgm_group tenant = make_tenant(cycle, TENANT_MAX_BYTES);
        char *object = checked(cgm_malloc(tenant, random_size(&random, 16, KIB)));
        object[0] = 1;
        require(cgm_remove(tenant) == 0, "cgm_remove");
        free(object);
    }
    double grown_bytes = resident_bytes() - warm_bytes;
    double drift_bytes = figure(cgm_self(), CGM_LIVE) - live_before_bytes;
    report("live_drift_bytes", drift_bytes < 0 ? -drift_bytes : drift_bytes);
    report("resident_growth_kib", grown_bytes / (double)KIB);
}

/* ---- Time ---- */

static void plain_pairs(const size_t *steps)
{
    uint64_t sum = 0;
    double start_seconds = now_seconds();
    for (size_t step = 0; step < *steps; step++)
        sum += drop_object(make_object(64));
    report_run(start_seconds, sum);
}

static void cache_pairs(const size_t *steps)
{
    cgm_cache cache = cgm_cache_create("pairs", 64, 0, NULL, NULL, 0);
    uint64_t sum = 0;
    double start_seconds = now_seconds();
    for (size_t step = 0; step < *steps; step++)
        sum += drop_object(mark_object(checked(cgm_cache_alloc(cache)), 64));
    report_run(start_seconds, sum);
}

static uint64_t take_turns(const cgm_group *tenants, size_t count, size_t steps)
{
    uint64_t sum = 0;
    size_t turn = 0;
    for (size_t step = 0; step < steps; step++) {
        cgm_scope scope = enter(tenants[turn]);
        sum += drop_object(make_object(64));
        cgm_leave(scope);
        turn = turn + 1 == count ? 0 : turn + 1;
    }
    return sum;
}

static void scoped_pairs(const size_t *arguments)
{
    size_t count = arguments[1];
    const cgm_group *tenants = make_tenants(count);
    take_turns(tenants, count, count); /* A tenant's first use is part of making it. */
    double start_seconds = now_seconds();
    report_run(start_seconds, take_turns(tenants, count, arguments[0]));
}

/* Reads the usage of a group whose children each hold an object. */
static void read_current(const size_t *arguments)
{
    for (size_t i = 0; i < arguments[1]; i++)
        checked(cgm_malloc(make_tenant(i, TENANT_MAX_BYTES), 16));
    cgm_group parent = cgm_self();
    double start_seconds = now_seconds();
    for (size_t step = 0; step < arguments[0]; step++)
        figure(parent, CGM_CURRENT);
    report("seconds", now_seconds() - start_seconds);
}

static void limit_footprints(const cgm_group *tenants, size_t count, uint64_t max_bytes)
{
    require(count != 0, "counting tenants");
    for (size_t i = 0; i < count; i++)
        require(cgm_set(tenants[i], CGM_FOOTPRINT_MAX, max_bytes) == 0, "cgm_set");
}

/*
 * A server's requests. Each enters a session's tenant, allocates scratch objects,
 * replaces some of the objects that the session keeps, and frees the scratch. The
 * calls are the same for any number of tenants; only the owners differ.
 */
static void serve_requests(const size_t *arguments, uint64_t footprint_max_bytes)
{
    enum {
        SESSIONS = 100,
        KEPT = 100,
        SCRATCH = 64,
        REPLACED = 8
    };
    const cgm_group *tenants = make_tenants(arguments[1]);
    void **kept = map_table(SESSIONS, KEPT * sizeof *kept);
    void *scratch[SCRATCH];
    uint64_t random = 1;
    uint64_t sum = 0;
    if (footprint_max_bytes != CGM_UNLIMITED)
        limit_footprints(tenants, arguments[1], footprint_max_bytes);
    double start_seconds = now_seconds();
    for (size_t step = 0; step < arguments[0]; step++) {
        size_t session = random_below(&random, SESSIONS);
        cgm_scope scope = enter(tenants[session % arguments[1]]);
        for (size_t i = 0; i < SCRATCH; i++)
            scratch[i] = make_object(random_size(&random, 16, 512));
        for (size_t i = 0; i < REPLACED; i++) {
            void **slot = &kept[session * KEPT + random_below(&random, KEPT)];
            sum += replace_object(slot, random_size(&random, 16, 512));
        }
        sum += drop_objects(scratch, SCRATCH);
        cgm_leave(scope);
    }
    report_run(start_seconds, sum);
}

static void requests(const size_t *arguments)
{
    serve_requests(arguments, CGM_UNLIMITED);
}

static void limited_requests(const size_t *arguments)
{
    serve_requests(arguments, TENANT_MAX_BYTES);
}

/* A cache shared by all tenants, where each insertion evicts a random tenant's object. */
static void evictions(const size_t *arguments)
{
    enum {
        SLOTS = 10000,
        INSERTED = 64
    };
    const cgm_group *tenants = make_tenants(arguments[1]);
    void **slots = map_table(SLOTS, sizeof *slots);
    uint64_t random = 1;
    uint64_t sum = 0;
    double start_seconds = now_seconds();
    for (size_t step = 0; step < arguments[0]; step++) {
        cgm_scope scope = enter(tenants[random_below(&random, arguments[1])]);
        for (size_t i = 0; i < INSERTED; i++) {
            void **slot = &slots[random_below(&random, SLOTS)];
            sum += replace_object(slot, random_size(&random, 16, 512));
        }
        cgm_leave(scope);
    }
    report_run(start_seconds, sum);
}

/* ---- A neighbour at its limit ---- */

struct neighbour {
    cgm_group tenant;
    int retries;
    pthread_barrier_t full;
    atomic_int stop; /* Relaxed: it carries no data. */
};

/* Fills its budget, then retries; or spins instead, to keep the other core as busy. */
static void *sit_at_limit(void *argument)
{
    struct neighbour *neighbour = argument;
    cgm_scope scope = enter(neighbour->tenant);
    void **held = NULL;
    for (void **object; (object = malloc(64)) != NULL; held = object)
        *object = held;
    pthread_barrier_wait(&neighbour->full);
    while (!atomic_load_explicit(&neighbour->stop, memory_order_relaxed)) {
        if (neighbour->retries)
            free(malloc(64));
    }
    cgm_leave(scope);
    return held;
}

/* The bursts are larger than the stocks, so this thread needs the shared counters too. */
static void work_beside(size_t steps, int retries)
{
    enum {
        BURST = 10000
    };
    struct neighbour neighbour = {.tenant = make_tenant(0, MIB), .retries = retries};
    cgm_group worker = make_tenant(1, TENANT_MAX_BYTES);
    void **objects = map_table(BURST, sizeof *objects);
    pthread_barrier_init(&neighbour.full, NULL, 2);
    pthread_t thread = start_thread(sit_at_limit, &neighbour);
    pthread_barrier_wait(&neighbour.full);

    cgm_scope scope = enter(worker);
    uint64_t random = 1;
    uint64_t sum = 0;
    double start_seconds = now_seconds();
    for (size_t step = 0; step < steps / BURST; step++) {
        for (size_t i = 0; i < BURST; i++)
            objects[i] = make_object(random_size(&random, 16, 512));
        sum += drop_objects(objects, BURST);
    }
    cgm_leave(scope);
    report_run(start_seconds, sum);
    atomic_store_explicit(&neighbour.stop, 1, memory_order_relaxed);
    join_thread(thread);
}

static void beside_spinner(const size_t *steps)
{
    work_beside(*steps, 0);
}

static void beside_retrier(const size_t *steps)
{
    work_beside(*steps, 1);
}

/* ---- The kernel's experiments ---- */

static double counter_updates(void)
{
    uint64_t count = 0;
    require(cgm_process_get(CGM_COUNTER_UPDATES, &count) == 0, "cgm_process_get");
    return (double)count;
}

/* With CGM_COUNT_SHARED_WRITES. The first half warms the heap up, and the second is counted. */
static void growth(const size_t *arguments)
{
    double updates_before = 0;
    uint64_t random = 1;
    for (int half = 0; half < 2; half++) {
        updates_before = counter_updates();
        for (size_t held_bytes = 0; held_bytes < arguments[0] * MIB;) {
            size_t size_bytes = random_size(&random, arguments[1], arguments[2]);
            checked(cgm_malloc(cgm_self(), size_bytes));
            held_bytes += size_bytes;
        }
    }
    report("writes_per_mib", (counter_updates() - updates_before) / (double)arguments[0]);
}

static void messages(const size_t *arguments)
{
    double updates_before = counter_updates();
    double start_seconds = now_seconds();
    report_run(start_seconds, pass_messages(arguments[0], arguments[1], arguments[1]));
    report("counter_updates", counter_updates() - updates_before);
}

/* As in the kernel's experiment, where min and low make each charge do more. */
static void protected_messages(const size_t *arguments)
{
    cgm_group top = cgm_parent(cgm_parent(cgm_self()));
    require(cgm_set(top, CGM_MIN, 64 * MIB) == 0, "cgm_set");
    require(cgm_set(top, CGM_LOW, 128 * MIB) == 0, "cgm_set");
    messages(arguments);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"empty-groups", 1, empty_groups},             /* GROUPS */
        {"small-tenants", 2, small_tenants},           /* TENANTS OBJECTS_EACH */
        {"cycles", 1, cycles},                         /* COUNT */
        {"plain-pairs", 1, plain_pairs},               /* STEPS */
        {"scoped-pairs", 2, scoped_pairs},             /* STEPS TENANTS */
        {"read-current", 2, read_current},             /* STEPS GROUPS */
        {"requests", 2, requests},                     /* STEPS TENANTS */
        {"limited-requests", 2, limited_requests},     /* STEPS TENANTS */
        {"cache-pairs", 1, cache_pairs},               /* STEPS */
        {"evictions", 2, evictions},                   /* STEPS TENANTS */
        {"beside-spinner", 1, beside_spinner},         /* STEPS */
        {"beside-retrier", 1, beside_retrier},         /* STEPS */
        {"growth", 3, growth},                         /* MIB LEAST_BYTES MOST_BYTES */
        {"messages", 2, messages},                     /* COUNT BYTES */
        {"protected-messages", 2, protected_messages}, /* COUNT BYTES */
    };
    return run_command(commands, COUNT_OF(commands), argc, argv);
}
