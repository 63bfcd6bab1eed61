#include "tests/faults/workload.h"

#include "tests/support/invariants.h"

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OBJECTS_MAX 4096
#define LIMIT_BYTES (1 * MIB)
#define TOUCHED_BYTES (128 * KIB) /* Of a larger object, only the ends are written and read. */

/* Enough to outgrow the first chunk of each table, or the first pages of the file. */
#define PRIVATE_GROUP_COUNT 2100
#define SHARED_GROUP_COUNT 40

struct object {
    unsigned char *bytes;
    size_t usable_bytes;
};

/* Threads take turns, so none of this needs a lock. */
static struct object objects[OBJECTS_MAX];
static size_t object_count;
static uint64_t explicit_bytes;
static struct workload_result *result; /* Shared with the parent. */

/* ---- Objects whose content is known ---- */

static void require_filled(const unsigned char *bytes, size_t size_bytes, unsigned char value)
{
    size_t part_bytes = min_u64(size_bytes, TOUCHED_BYTES);
    const unsigned char *tail = bytes + size_bytes - part_bytes;

    test_require(bytes[0] == value && memcmp(bytes, bytes + 1, part_bytes - 1) == 0);
    test_require(tail[0] == value && memcmp(tail, tail + 1, part_bytes - 1) == 0);
}

static unsigned char mark_of(const struct object *object)
{
    return (unsigned char)(1 + (object - objects) % 255);
}

static void adopt(struct object *object, void *bytes)
{
    *object = (struct object){bytes, malloc_usable_size(bytes)};

    size_t part_bytes = min_u64(object->usable_bytes, TOUCHED_BYTES);

    memset(object->bytes, mark_of(object), part_bytes);
    memset(object->bytes + object->usable_bytes - part_bytes, mark_of(object), part_bytes);
}

/* After a call that fails only if the kernel does. */
static bool succeeded(bool is_success)
{
    if (is_success)
        return true;
    test_require(kernel_record->fault_count > 0);
    test_require(errno == ENOMEM || (errno == ENOSPC && cgm_ledger_path() != NULL));
    test_require(errno != ENOMEM || cgm_last_refusal(NULL) == CGM_REFUSED_BY_OS);
    result->refusal_count++;

    /* Leaves another reason behind, so that the next refusal must give its own. */
    test_require(malloc(PTRDIFF_MAX) == NULL);
    return false;
}

/* Takes the result of an allocation. NULL if that was refused. */
static struct object *keep(void *bytes)
{
    if (!succeeded(bytes != NULL))
        return NULL;
    test_require(object_count < OBJECTS_MAX);
    adopt(&objects[object_count], bytes);
    return &objects[object_count++];
}

static void keep_zeroed(size_t size_bytes)
{
    unsigned char *bytes = calloc(1, size_bytes);

    if (bytes != NULL)
        require_filled(bytes, size_bytes, 0);
    keep(bytes);
}

static void release(struct object *object)
{
    if (object->bytes == NULL)
        return;
    require_filled(object->bytes, object->usable_bytes, mark_of(object));
    errno = EDOM;
    free(object->bytes);
    test_require(errno == EDOM);
    *object = (struct object){0};
}

static void release_from(size_t first, size_t step)
{
    for (size_t i = first; i < object_count; i += step)
        release(&objects[i]);
}

static void resize(struct object *object, size_t size_bytes)
{
    unsigned char *bytes = realloc(object->bytes, size_bytes);

    test_require(bytes != NULL || size_bytes > object->usable_bytes);
    if (!succeeded(bytes != NULL)) {
        test_require(malloc_usable_size(object->bytes) == object->usable_bytes);
        return;
    }
    test_require(malloc_usable_size(bytes) >= size_bytes);
    require_filled(bytes, min_u64(min_u64(size_bytes, object->usable_bytes), TOUCHED_BYTES),
                   mark_of(object));
    adopt(object, bytes);
}

static void require_exact_books(void)
{
    uint64_t live_bytes = explicit_bytes;

    for (size_t i = 0; i < object_count; i++)
        live_bytes += objects[i].usable_bytes;
    test_require(test_live(cgm_home()) == live_bytes);
    test_require_invariants();
}

/* The home group stands in for one that could not be made. */
static cgm_group new_group(void)
{
    cgm_group group = cgm_create(cgm_home(), NULL, 0);

    return succeeded(group != 0) ? group : cgm_home();
}

/* ---- The tour ---- */

static void use_slabs_and_spans(void)
{
    for (size_t size_bytes = 8; size_bytes < 2 * MIB; size_bytes += size_bytes / 2)
        keep(malloc(size_bytes));
    for (size_t alignment = 64; alignment <= 4 * MIB; alignment *= 16) {
        struct object *object = keep(aligned_alloc(alignment, 100));

        test_require(object == NULL || (uintptr_t)object->bytes % alignment == 0);
    }

    struct object *page = keep(valloc(1));

    test_require(page == NULL || (uintptr_t)page->bytes % os_page_bytes() == 0);
}

static void grow_and_shrink(void)
{
    static const size_t sizes[] = {3000,     20 * KIB, 300 * KIB, 17 * MIB, 50 * MIB + 1,
                                   18 * MIB, 40 * KIB, 12 * KIB,  24};
    struct object *object = keep(malloc(10));

    for (size_t i = 0; object != NULL && i < ARRAY_COUNT(sizes); i++)
        resize(object, sizes[i]);
}

static void use_a_block_that_needs_the_kernels_consent(void)
{
    void *block = malloc(256 * MIB);

    if (succeeded(block != NULL))
        free(block);
}

/* Neighbours stay, so that purged runs start and end inside large kernel pages. */
static void reuse_purged_memory(void)
{
    size_t first = object_count;

    for (size_t i = 0; i < 24; i++)
        keep(malloc(12 * KIB + i % 3 * 8 * KIB));
    for (size_t step = 2; step > 0; step--) {
        release_from(first, step);
        malloc_trim(0);
        for (size_t i = 0; i < 24; i++)
            keep_zeroed(12 * KIB + i % 3 * 8 * KIB);
    }
    keep_zeroed(100);
    keep_zeroed(16 * MIB);
}

static void share_slabs_among_many_groups(size_t group_count)
{
    size_t first = object_count;

    for (size_t i = 0; i < group_count; i++)
        keep(cgm_malloc(new_group(), i % 2 == 0 ? 16 : 200));
    for (size_t i = first; i < object_count; i += 8) {
        cgm_group owner = cgm_owner(objects[i].bytes);

        test_require(owner == cgm_home() || cgm_remove(owner) == 0);
    }
    release_from(first, 3);
}

static void transfer_and_charge(void)
{
    cgm_group group = new_group();
    struct object *object = keep(malloc(48));

    if (object != NULL) {
        bool moved = succeeded(cgm_transfer(object->bytes, group) == 0);

        test_require(cgm_owner(object->bytes) == (moved ? group : cgm_home()));
    }
    if (succeeded(cgm_charge(cgm_home(), 12345) == 0))
        explicit_bytes += 12345;
}

static void use_a_cache(void)
{
    cgm_cache cache = cgm_cache_create("faults", 6000, 0, NULL, NULL, 0);
    void *batch[400];

    if (!succeeded(cache != 0) ||
        !succeeded(cgm_cache_alloc_bulk(cache, ARRAY_COUNT(batch), batch) == 0))
        return;
    keep(batch[0]);
    cgm_free_bulk(ARRAY_COUNT(batch) - 1, batch + 1);
}

struct sleeper {
    cgm_group group;
    sem_t has_stock;
    sem_t may_end;
};

static void *take_stock_and_sleep(void *arg)
{
    struct sleeper *sleeper = arg;

    release_from(0, 5);
    keep(cgm_malloc(sleeper->group, 64));
    sem_post(&sleeper->has_stock);
    sem_wait(&sleeper->may_end);
    keep(malloc(700));
    return NULL;
}

static void fill_to_the_limit(cgm_group group)
{
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 8 * KIB);
    if (cgm_last_refusal(NULL) != CGM_REFUSED_BY_MAX)
        succeeded(false);
    else if (test_process_get(CGM_MEMBARRIER) == 1)
        test_require(test_live(group) + 8 * KIB > LIMIT_BYTES);
    test_require(test_live(group) <= LIMIT_BYTES);
    test_pile_free(&pile);
}

static void drain_a_sleeping_thread(void)
{
    struct sleeper sleeper = {.group = new_group()};
    pthread_t thread;

    if (sleeper.group == cgm_home() ||
        !succeeded(cgm_set(sleeper.group, CGM_MAX, LIMIT_BYTES) == 0))
        return;
    sem_init(&sleeper.has_stock, 0, 0);
    sem_init(&sleeper.may_end, 0, 0);
    test_require(pthread_create(&thread, NULL, take_stock_and_sleep, &sleeper) == 0);
    sem_wait(&sleeper.has_stock);
    fill_to_the_limit(sleeper.group);
    sem_post(&sleeper.may_end);
    test_thread_join(thread);
}

/* Fork cannot be made to fail from a handler, so a child that cannot join ends instead. */
static void fork_a_child(void)
{
    int status = 0;
    pid_t pid = fork();

    test_require(pid >= 0);
    if (pid == 0) {
        release_from(1, 7);
        keep(malloc(100));
        keep(malloc(3 * MIB));
        _exit(0);
    }
    test_require(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    test_require(WEXITSTATUS(status) == 0 ||
                 (WEXITSTATUS(status) == STATUS_CANNOT_RUN && cgm_ledger_path() != NULL &&
                  kernel_record->fault_count > 0));

    /* Reaps the child, if the kernel lets it. */
    test_require(cgm_find(cgm_home(), ".") == cgm_home());
}

static void recover(void)
{
    unsigned refusal_count = result->refusal_count;

    kernel_heal();
    require_exact_books();
    keep_zeroed(40);
    keep_zeroed(100 * KIB);
    keep(cgm_malloc(new_group(), 16 * MIB));
    test_require(result->refusal_count == refusal_count);

    release_from(0, 1);
    test_require(cgm_uncharge(cgm_home(), explicit_bytes) == 0);
    explicit_bytes = 0;
    malloc_trim(0);
    require_exact_books();
    test_require(test_process_get(CGM_LARGE_BYTES) == 0);
    test_require(test_process_get(CGM_SLAB_BYTES) == 0);
}

static void tour(void *ledger_folder)
{
    /* A percentage reads the cgroup files, and a relative path asks for the directory. */
    if (ledger_folder != NULL) {
        test_require(chdir(ledger_folder) == 0);
        setenv("CGMALLOC_LEDGER", "ledger", 1);
        setenv("CGMALLOC_MAX", "100%", 1);
    }
    test_require(cgm_home() != 0);
    result->has_started = true;

    use_slabs_and_spans();
    grow_and_shrink();
    use_a_block_that_needs_the_kernels_consent();
    reuse_purged_memory();
    share_slabs_among_many_groups(ledger_folder != NULL ? SHARED_GROUP_COUNT : PRIVATE_GROUP_COUNT);
    transfer_and_charge();
    use_a_cache();
    drain_a_sleeping_thread();
    fork_a_child();
    recover();
}

struct workload_result workload_run(struct kernel_manner manner, enum ledger_kind kind)
{
    char folder[] = P_tmpdir "/cgmalloc-faults-XXXXXX";
    char path[sizeof(folder) + sizeof("/ledger")];

    if (result == NULL)
        result =
            mmap(NULL, sizeof(*result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    test_require(result != MAP_FAILED && mkdtemp(folder) != NULL);
    *result = (struct workload_result){0};
    kernel_run(&result->child, manner, tour, kind == LEDGER_SHARED ? folder : NULL);

    snprintf(path, sizeof(path), "%s/ledger", folder);
    unlink(path);
    test_require(rmdir(folder) == 0);
    return *result;
}

bool ended_with_one_line(const struct test_child *child)
{
    const char *line_end = strchr(child->errors, '\n');

    return child->exit_status == STATUS_CANNOT_RUN &&
           strncmp(child->errors, "cgmalloc: ", strlen("cgmalloc: ")) == 0 && line_end != NULL &&
           line_end[1] == '\0';
}
