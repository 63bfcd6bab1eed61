#include "tests/soak/churn.h"

#include "tests/support/invariants.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREAD_COUNT 4
#define CALLS_PER_THREAD 4000
#define FORKS_PER_ROUND 2
#define CALLS_PER_CHILD 200
#define PARENT_COUNT 3
#define TENANT_COUNT 24
#define OBJECT_COUNT 2048
#define CACHED_BYTES 136

struct churn_tally churn_tally;

static cgm_group top;
static cgm_group parents[PARENT_COUNT];
static cgm_cache cache;

/* Any thread replaces any entry, so handles go stale and objects are freed by strangers. */
static _Atomic cgm_group tenants[TENANT_COUNT];
static uintptr_t *_Atomic objects[OBJECT_COUNT];

#define PICK(array, random) (&(array)[test_random_below(random, ARRAY_COUNT(array))])

static size_t pick_size(uint64_t *random)
{
    uint64_t choice = test_random_below(random, 4000);

    if (choice == 0)
        return 16 * MIB + test_random_below(random, 4 * MIB);
    return 16 + test_random_below(random, choice < 20 ? 1 * MIB : choice < 400 ? 32 * KIB : 512);
}

/* A tenant may be full, or may have been removed or killed a moment ago. */
static bool succeeded(bool is_success)
{
    if (!is_success && errno != ENOENT) {
        cgm_refusal reason = cgm_last_refusal(NULL);

        test_require(errno == ENOMEM);
        test_require(reason == CGM_REFUSED_BY_MAX || reason == CGM_REFUSED_BY_FOOTPRINT ||
                     reason == CGM_REFUSED_BY_KILL);
        churn_tally.refusal_count++;
    }
    return is_success;
}

/* ---- Objects hold their own address at both ends, which shows if two overlap. ---- */

static uintptr_t *last_word_of(uintptr_t *object)
{
    return object + malloc_usable_size(object) / sizeof(*object) - 1;
}

static uintptr_t *swap(uintptr_t *_Atomic *place, uintptr_t *object)
{
    if (object != NULL)
        *object = *last_word_of(object) = (uintptr_t)object;

    uintptr_t *taken = atomic_exchange(place, object);

    test_require(taken == NULL || (*taken == (uintptr_t)taken && *last_word_of(taken) == *taken));
    return taken;
}

static void put(uint64_t *random, uintptr_t *object)
{
    if (succeeded(object != NULL))
        free(swap(PICK(objects, random), object));
}

static void call_malloc(uint64_t *random)
{
    put(random, malloc(pick_size(random)));
}

static void call_calloc_in_a_tenant(uint64_t *random)
{
    uintptr_t *object = cgm_calloc(*PICK(tenants, random), 1, pick_size(random));

    test_require(object == NULL || (object[0] == 0 && object[1] == 0));
    put(random, object);
}

static void call_cache_alloc_in_a_scope(uint64_t *random)
{
    cgm_scope scope = cgm_enter(*PICK(tenants, random));

    put(random, cgm_cache_alloc(cache));
    cgm_leave(scope);
}

static void call_realloc_or_transfer(uint64_t *random)
{
    uintptr_t *object = swap(PICK(objects, random), NULL);

    if (object == NULL)
        return;
    if (test_random_below(random, 4) == 0) {
        succeeded(cgm_transfer(object, *PICK(tenants, random)) == 0);
    } else {
        uintptr_t first_word = *object;
        uintptr_t *resized = realloc(object, pick_size(random));

        object = succeeded(resized != NULL) ? resized : object;
        test_require(*object == first_word);
    }
    put(random, object);
}

static void call_charge(uint64_t *random)
{
    cgm_group tenant = *PICK(tenants, random);
    size_t bytes = pick_size(random);

    if (succeeded(cgm_charge(tenant, bytes) == 0))
        test_require(cgm_uncharge(tenant, bytes) == 0);
}

static void call_switch(uint64_t *random)
{
    succeeded(cgm_switch(*PICK(tenants, random)) == 0);
}

static void use_memory(uint64_t *random)
{
    static void (*const calls[])(uint64_t *) = {
        call_malloc,
        call_malloc,
        call_malloc,
        call_calloc_in_a_tenant,
        call_cache_alloc_in_a_scope,
        call_realloc_or_transfer,
        call_charge,
        call_switch,
    };

    (*PICK(calls, random))(random);
}

/* ---- The tree ---- */

static void replace_a_tenant(uint64_t *random)
{
    cgm_group tenant = test_group(*PICK(parents, random), CGM_UNLIMITED);
    int (*end)(cgm_group) = test_random_below(random, 2) == 0 ? cgm_remove : cgm_kill;

    test_require(end(atomic_exchange(PICK(tenants, random), tenant)) == 0);
    churn_tally.removal_count++;
}

/* From 4 KiB to 128 MiB, so often below usage. */
static void change_a_limit(uint64_t *random)
{
    static const cgm_key keys[] = {CGM_MAX, CGM_MAX, CGM_FOOTPRINT_MAX, CGM_OVERDRAFT};
    uint64_t bytes = 4 * KIB << test_random_below(random, 16);
    cgm_key key = *PICK(keys, random);
    cgm_group tenant = *PICK(tenants, random);

    if (test_random_below(random, 8) == 0)
        test_set(*PICK(parents, random), key, 64 * bytes);
    else if (succeeded(cgm_set(tenant, key, bytes) == 0) && key == CGM_OVERDRAFT)
        succeeded(cgm_set(tenant, CGM_AT_MAX, CGM_AT_MAX_OVERDRAW) == 0);
    churn_tally.limit_count++;
}

static void *work(void *seed)
{
    uint64_t random = *(uint64_t *)seed;

    test_require(cgm_switch(top) == 0);
    for (int i = 0; i < CALLS_PER_THREAD; i++) {
        uint64_t choice = test_random_below(&random, 200);

        if (choice == 0)
            replace_a_tenant(&random);
        else if (choice == 1)
            change_a_limit(&random);
        else
            use_memory(&random);
    }
    churn_tally.call_count += CALLS_PER_THREAD;
    return NULL;
}

/* Some children are killed, wherever they have got to. All end with objects still charged. */
static void fork_a_child(uint64_t *random)
{
    int status = 0;
    pid_t pid = fork();

    test_require(pid >= 0);
    if (pid == 0) {
        test_require(cgm_switch(top) == 0);
        for (int i = 0; i < CALLS_PER_CHILD; i++)
            use_memory(random);
        _exit(0);
    }
    if (test_random_below(random, 2) == 0) {
        usleep((useconds_t)test_random_below(random, 2000));
        kill(pid, SIGKILL);
    }
    test_require(waitpid(pid, &status, 0) == pid);
    test_require(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    churn_tally.fork_count++;
}

/* ---- At rest ---- */

static void check_books(void)
{
    uint64_t tenant_bytes[TENANT_COUNT] = {0};
    uint64_t total_bytes = 0;

    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        size_t bytes = malloc_usable_size(objects[i]);
        cgm_group owner = cgm_owner(objects[i]);

        total_bytes += bytes;
        for (size_t j = 0; j < TENANT_COUNT; j++)
            tenant_bytes[j] += owner == tenants[j] ? bytes : 0;
    }
    for (size_t j = 0; j < TENANT_COUNT; j++)
        test_require(test_live(tenants[j]) == tenant_bytes[j]);
    test_require(test_live(top) == total_bytes);
    test_require(test_live(cgm_root()) == total_bytes);
    test_require(test_get(top, CGM_FOOTPRINT) >= total_bytes);
    test_require(test_get(top, CGM_PEAK) <= CHURN_MAX_BYTES);
    test_require_invariants();
}

void churn_start(void)
{
    top = test_group(cgm_home(), CHURN_MAX_BYTES);
    for (size_t i = 0; i < PARENT_COUNT; i++)
        parents[i] = test_group(top, CGM_UNLIMITED);
    for (size_t i = 0; i < TENANT_COUNT; i++)
        tenants[i] = test_group(parents[i % PARENT_COUNT], CGM_UNLIMITED);
    cache = cgm_cache_create("soak", CACHED_BYTES, 0, NULL, NULL, 0);
    test_require(cache != 0);
}

void churn_round(uint64_t *random)
{
    pthread_t threads[THREAD_COUNT];
    uint64_t seeds[THREAD_COUNT];

    for (size_t i = 0; i < THREAD_COUNT; i++) {
        seeds[i] = test_random(random);
        threads[i] = test_thread_start(work, &seeds[i]);
    }
    for (int i = 0; i < FORKS_PER_ROUND; i++)
        fork_a_child(random);
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    check_books();
}

void churn_empty(void)
{
    for (size_t i = 0; i < OBJECT_COUNT; i++)
        free(swap(&objects[i], NULL));
    malloc_trim(0);
    check_books();
    test_require(test_stat(top, "nr_dying_descendants") == 0);
    test_require(test_get(top, CGM_FOOTPRINT) <= test_get(top, CGM_CURRENT)); /* Only stocks. */
    test_require(test_process_get(CGM_LARGE_BYTES) == 0);
    test_require(test_process_get(CGM_SLAB_BYTES) == 0);
}
