/*
 * workload.c: uses memory as its arguments say, one step after another. N is in MiB.
 *
 *   malloc N    allocates and touches up to N; prints "got N" or "refused N"
 *   trickle N   the same in pieces of 64 KiB, with pauses, and for good
 *   free N      frees the last N of those
 *   write N     writes to the last N of those again
 *   fragment N  allocates N in small objects, and frees all but one in each slab
 *   pin N       the same, but keeps one in each page
 *   small-pages N  sets PR_SET_THP_DISABLE
 *   confine N   sets PR_SET_NO_NEW_PRIVS
 *   map N       maps and touches private memory; also map-shared, map-noreserve and
 *               map-posix, and map-like-ours with the flags of cgmalloc's heaps
 *   cycle N     allocates N in pieces and frees them, three times, so that it has shown reuse
 *   reuse N     allocates, touches and frees one block, 100 times; prints how often it was faulted
 *   mob N       256 threads ask for N again and again, for 3 seconds; prints how many got it
 *   threads N   makes N threads that each allocate and free about 2, and then sleep
 *   spool N     writes N to a memfd that stays open; map-spool also maps and touches it
 *   append N    writes N to descriptor 3
 *   view N      maps the first N of descriptor 3, reads it, and unmaps it
 *   tables N    makes N of page tables, and no other memory
 *   crowd N     makes 16 children that each map N at once and sleep, and waits for them
 *   adjust N    sets oom_score_adj
 *   hide N      sets PR_SET_DUMPABLE to N
 *   burst N     maps, touches and unmaps
 *   touch N     fills the last mapping with the byte N
 *   offer 0     lets the kernel merge equal pages of the last mapping
 *   merge N     keeps splitting the last mapping and letting it merge, N times over
 *   climb N     maps and touches 1 at a time, with 3 ms of work for each, as a compiler might
 *   reserve N   allocates N in one block, and touches none of it; prints as malloc does
 *   blip N      the same, but frees it at once and prints nothing
 *   pester N    does that 20,000 times, and prints how often it slept
 *   cache N     puts N through a cache that has a direct shrinker; prints "cached"
 *   refusal 0   prints cgm_last_refusal
 *   tenant 0    enters a new group below its home, named "tenant"
 *   hooked N    the same, with a footprint limit of N and a hook that lifts it
 *   charge N    calls cgm_charge
 *   fork N      makes N children that sleep until this process ends
 *   worker N    makes one that first takes the next N steps, which this process skips
 *   vfork       makes a child that borrows our memory until a line of input
 *   nap N       sleeps for N milliseconds
 *   say WORD    prints WORD
 *   wait        waits for a line, or the end, of input
 *   exec ...    runs the remaining words as a command
 *   run ...     a child takes the remaining steps, and this process waits for it
 *   bare ...    the same, without huge pages, kcmp or pidfds
 */
#include <cgmalloc.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Present only when the library is preloaded. */
#pragma weak cgm_add_max_hook
#pragma weak cgm_add_shrinker
#pragma weak cgm_charge
#pragma weak cgm_create
#pragma weak cgm_set
#pragma weak cgm_switch
#pragma weak cgm_last_refusal
#pragma weak cgm_home

#define MIB ((size_t)1 << 20)

static void check(int succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(99);
    }
}

static void **blocks; /* Of 1 MiB, each with a pointer to the one before. */

static void allocate(size_t mebibytes)
{
    size_t count = 0;

    for (void **block; count < mebibytes && (block = malloc(MIB)) != NULL; count++) {
        memset(block, 1, MIB);
        *block = blocks;
        blocks = block;
    }
    printf("%s %zu\n", count == mebibytes ? "got" : "refused", count);
}

static void trickle(size_t mebibytes)
{
    static void *piece;
    const size_t each_mib = 16;
    size_t count = 0;

    for (; count < mebibytes * each_mib && (piece = malloc(MIB / each_mib)) != NULL; count++) {
        memset(piece, 1, MIB / each_mib);
        usleep(100);
    }
    printf("%s %zu\n", count == mebibytes * each_mib ? "got" : "refused", count / each_mib);
}

static void release(size_t mebibytes)
{
    for (; mebibytes > 0 && blocks != NULL; mebibytes--) {
        void **block = blocks;
        blocks = *block;
        free((void *)block);
    }
}

static void **cached;

static void shrink_cache(cgm_group group, size_t bytes, void *unused)
{
    (void)group;
    (void)unused;
    for (size_t freed = 0; freed < bytes && cached != NULL; freed += MIB) {
        void **block = cached;
        cached = *block;
        free((void *)block);
    }
}

static void fill_cache(size_t mebibytes)
{
    check(cgm_add_shrinker(cgm_home(), shrink_cache, NULL, CGM_SHRINK_DIRECT) == 0, "shrinker");
    for (; mebibytes > 0; mebibytes--) {
        void **block = malloc(MIB);

        check(block != NULL, "malloc");
        memset((void *)block, 1, MIB);
        *block = (void *)cached;
        cached = block;
    }
    puts("cached");
}

static void rewrite(size_t mebibytes)
{
    for (void **block = blocks; mebibytes > 0 && block != NULL; mebibytes--, block = *block)
        memset((void *)(block + 1), 2, MIB - sizeof(*block));
}

static void fragment(size_t mebibytes, size_t kept_one_in)
{
    const size_t object_bytes = 1024;
    static void *objects[256 * 1024];
    size_t count = mebibytes * MIB / object_bytes;

    check(count <= sizeof(objects) / sizeof(objects[0]), "fragment");
    for (size_t i = 0; i < count; i++) {
        objects[i] = malloc(object_bytes);
        check(objects[i] != NULL, "malloc");
        memset(objects[i], 1, object_bytes);
    }
    for (size_t i = 0; i < count; i++)
        if (i % kept_one_in != 0)
            free(objects[i]);
}

static char *mapping; /* The latest. */
static size_t mapping_bytes;

static void map_file(size_t mebibytes, int flags, int descriptor, int advice)
{
    mapping_bytes = mebibytes * MIB;
    mapping = mmap(NULL, mapping_bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    check(mapping != MAP_FAILED, "mmap");
    madvise(mapping, mapping_bytes, advice);
    memset(mapping, 1, mapping_bytes);
}

static void map(size_t mebibytes, int flags)
{
    map_file(mebibytes, MAP_ANONYMOUS | flags, -1, MADV_NORMAL);
}

static void map_posix(size_t mebibytes)
{
    char name[32];

    snprintf(name, sizeof(name), "/cgm-workload-%d", getpid());
    int descriptor = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    check(descriptor >= 0 && shm_unlink(name) == 0, name);
    check(ftruncate(descriptor, (off_t)(mebibytes * MIB)) == 0, "ftruncate");
    map_file(mebibytes, MAP_SHARED, descriptor, MADV_NORMAL);
}

static void append(int descriptor, size_t mebibytes)
{
    static const char zeros[65536];

    for (size_t i = 0; i < mebibytes * MIB / sizeof(zeros); i++)
        check(write(descriptor, zeros, sizeof(zeros)) == sizeof(zeros), "write");
}

static int spool(size_t mebibytes)
{
    int descriptor = memfd_create("spool", 0);

    append(descriptor, mebibytes);
    return descriptor;
}

static void view(size_t mebibytes)
{
    void *file = mmap(NULL, mebibytes * MIB, PROT_READ, MAP_SHARED | MAP_POPULATE, 3, 0);

    check(file != MAP_FAILED && munmap(file, mebibytes * MIB) == 0, "view");
}

/* Reading maps the kernel's page of zeros. A page of tables has an entry for each 8 bytes. */
static void make_page_tables(size_t mebibytes)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = mebibytes * MIB / 8 * page_bytes;
    volatile char *zeros = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    check(zeros != MAP_FAILED, "mmap");
    madvise((void *)zeros, bytes, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < bytes; at += page_bytes / 8 * page_bytes)
        (void)zeros[at];
}

static void crowd(size_t mebibytes)
{
    for (int i = 0; i < 16; i++) {
        if (fork() == 0) {
            map(mebibytes, MAP_PRIVATE);
            pause();
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
}

static void allocate_and_free(size_t bytes, size_t piece_bytes)
{
    void **chain = NULL;

    for (size_t i = 0; i < bytes / piece_bytes; i++) {
        void **piece = malloc(piece_bytes);

        check(piece != NULL, "malloc");
        memset((void *)piece, 1, piece_bytes);
        *piece = (void *)chain;
        chain = piece;
    }
    for (void **next; chain != NULL; chain = next) {
        next = *chain;
        free((void *)chain);
    }
}

static void reuse(size_t mebibytes)
{
    struct rusage before, after;

    getrusage(RUSAGE_SELF, &before);
    for (int round = 0; round < 100; round++)
        allocate_and_free(mebibytes * MIB, mebibytes * MIB);
    getrusage(RUSAGE_SELF, &after);
    printf("%zu\n", (size_t)((after.ru_minflt - before.ru_minflt) * sysconf(_SC_PAGESIZE)) /
                        (mebibytes * MIB));
}

static _Atomic bool is_mob_over;

static void *insist(void *bytes)
{
    void *block = NULL;

    for (; block == NULL && !is_mob_over; usleep(1000))
        block = malloc(*(size_t *)bytes);
    return block;
}

static void mob(size_t mebibytes)
{
    size_t bytes = mebibytes * MIB, count = 0;
    pthread_t threads[256];

    for (size_t i = 0; i < 256; i++)
        check(pthread_create(&threads[i], NULL, insist, &bytes) == 0, "pthread_create");
    sleep(3);
    is_mob_over = true;
    for (size_t i = 0; i < 256; i++) {
        void *block = NULL;

        pthread_join(threads[i], &block);
        count += block != NULL;
    }
    printf("%zu\n", count);
}

static void cycle(size_t mebibytes)
{
    for (int round = 0; round < 3; round++)
        allocate_and_free(mebibytes * MIB, 100000);
}

static void *work_and_sleep(void *done)
{
    for (size_t size = 16; size <= 8192; size += size < 128 ? 16 : size / 5)
        allocate_and_free(60000, size);
    sem_post(done);
    pause();
    return NULL;
}

static void start_sleepers(size_t count)
{
    static sem_t done;
    pthread_t thread;

    sem_init(&done, 0, 0);
    for (; count > 0; count--) {
        check(pthread_create(&thread, NULL, work_and_sleep, &done) == 0, "pthread_create");
        while (sem_wait(&done) != 0)
            continue;
    }
}

static void adjust(size_t units)
{
    int descriptor = open("/proc/self/oom_score_adj", O_WRONLY);

    check(dprintf(descriptor, "%zu", units) > 0 && close(descriptor) == 0, "oom_score_adj");
}

static void burst(size_t mebibytes)
{
    map(mebibytes, MAP_PRIVATE);
    munmap(mapping, mapping_bytes);
}

static void split_and_merge(size_t rounds)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);

    for (size_t half = 0; half < 2 * rounds; half++)
        for (size_t at = 0; at < mapping_bytes; at += MIB)
            mprotect(mapping + at, page_bytes, half % 2 == 0 ? PROT_READ : PROT_READ | PROT_WRITE);
}

static void climb(size_t mebibytes)
{
    for (; mebibytes > 0; mebibytes--) {
        map(1, MAP_PRIVATE);
        for (clock_t start = clock(); clock() - start < 3 * CLOCKS_PER_SEC / 1000;)
            continue;
    }
}

static void reserve(size_t mebibytes)
{
    static void *block;

    block = malloc(mebibytes * MIB);
    printf("%s %zu\n", block != NULL ? "got" : "refused", block != NULL ? mebibytes : 0);
}

static int wait_for_line(void *unused)
{
    char byte = 0;

    (void)unused;
    while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n') {
    }
    return 0;
}

static void lend_memory(void)
{
    static _Alignas(16) char stack[65536];

    check(clone(wait_for_line, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, NULL) > 0,
          "clone");
}

static void execute_on_bare_kernel(char **command)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kcmp, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_send_signal, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_HUGEPAGE, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_NOHUGEPAGE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};

    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no_new_privs");
    check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "seccomp");
    check(execvp(command[0], command) == 0, command[0]);
}

static int lift_limit(cgm_group group, size_t bytes, void *unused)
{
    (void)bytes;
    (void)unused;
    return cgm_set(group, CGM_FOOTPRINT_MAX, CGM_UNLIMITED) == 0;
}

static void enter_hooked_tenant(size_t mebibytes)
{
    cgm_group tenant = cgm_create(cgm_home(), "tenant", CGM_TENANT);

    check(cgm_set(tenant, CGM_FOOTPRINT_MAX, mebibytes * MIB) == 0, "cgm_set");
    check(cgm_add_max_hook(tenant, lift_limit, NULL, 0) == 0, "cgm_add_max_hook");
    check(cgm_switch(tenant) == 0, "cgm_switch");
}

static void pester(size_t mebibytes)
{
    struct rusage before, after;

    getrusage(RUSAGE_SELF, &before);
    for (int i = 0; i < 20000; i++)
        free(malloc(mebibytes * MIB));
    getrusage(RUSAGE_SELF, &after);
    printf("%ld\n", after.ru_nvcsw - before.ru_nvcsw);
}

static void perform(const char *step, const char *operand)
{
    size_t number = strtoul(operand, NULL, 10);

    if (strcmp(step, "trickle") == 0)
        trickle(number);
    else if (strcmp(step, "reuse") == 0)
        reuse(number);
    else if (strcmp(step, "mob") == 0)
        mob(number);
    else if (strcmp(step, "tenant") == 0)
        check(cgm_switch(cgm_create(cgm_home(), "tenant", 0)) == 0, "cgm_switch");
    else if (strcmp(step, "hooked") == 0)
        enter_hooked_tenant(number);
    else if (strcmp(step, "pester") == 0)
        pester(number);
    else if (strcmp(step, "blip") == 0)
        free(malloc(number * MIB));
    else if (strcmp(step, "malloc") == 0)
        allocate(number);
    else if (strcmp(step, "map") == 0)
        map(number, MAP_PRIVATE);
    else if (strcmp(step, "map-shared") == 0)
        map(number, MAP_SHARED);
    else if (strcmp(step, "map-noreserve") == 0)
        map(number, MAP_PRIVATE | MAP_NORESERVE);
    else if (strcmp(step, "map-like-ours") == 0)
        map_file(number, MAP_ANONYMOUS | MAP_PRIVATE | MAP_NORESERVE, -1, MADV_HUGEPAGE);
    else if (strcmp(step, "map-posix") == 0)
        map_posix(number);
    else if (strcmp(step, "cache") == 0)
        fill_cache(number);
    else if (strcmp(step, "refusal") == 0)
        printf("%d\n", cgm_last_refusal(NULL));
    else if (strcmp(step, "cycle") == 0)
        cycle(number);
    else if (strcmp(step, "threads") == 0)
        start_sleepers(number);
    else if (strcmp(step, "spool") == 0)
        spool(number);
    else if (strcmp(step, "map-spool") == 0)
        map_file(number, MAP_SHARED, spool(number), MADV_NORMAL);
    else if (strcmp(step, "append") == 0)
        append(3, number);
    else if (strcmp(step, "view") == 0)
        view(number);
    else if (strcmp(step, "tables") == 0)
        make_page_tables(number);
    else if (strcmp(step, "crowd") == 0)
        crowd(number);
    else if (strcmp(step, "adjust") == 0)
        adjust(number);
    else if (strcmp(step, "hide") == 0)
        check(prctl(PR_SET_DUMPABLE, number) == 0, "prctl");
    else if (strcmp(step, "burst") == 0)
        burst(number);
    else if (strcmp(step, "touch") == 0 && mapping != NULL)
        memset(mapping, (int)number, mapping_bytes);
    else if (strcmp(step, "offer") == 0)
        check(madvise(mapping, mapping_bytes, MADV_MERGEABLE) == 0, "madvise");
    else if (strcmp(step, "merge") == 0)
        split_and_merge(number);
    else if (strcmp(step, "climb") == 0)
        climb(number);
    else if (strcmp(step, "reserve") == 0)
        reserve(number);
    else if (strcmp(step, "charge") == 0)
        check(cgm_charge(cgm_home(), number * MIB) == 0, "cgm_charge");
    else if (strcmp(step, "free") == 0)
        release(number);
    else if (strcmp(step, "write") == 0)
        rewrite(number);
    else if (strcmp(step, "fragment") == 0)
        fragment(number, 32);
    else if (strcmp(step, "pin") == 0)
        fragment(number, 4);
    else if (strcmp(step, "small-pages") == 0)
        check(prctl(PR_SET_THP_DISABLE, number, 0, 0, 0) == 0, "prctl");
    else if (strcmp(step, "confine") == 0)
        check(prctl(PR_SET_NO_NEW_PRIVS, number, 0, 0, 0) == 0, "prctl");
    else if (strcmp(step, "nap") == 0)
        usleep((useconds_t)number * 1000);
    else if (strcmp(step, "say") == 0)
        puts(operand);
    else
        check(0, step);
}

/* `steps` holds a name and an operand for each. Returns once the child has taken them. */
static void fork_worker(char **steps, size_t step_count)
{
    pid_t parent = getpid();
    int done[2];
    char byte = 0;

    check(pipe(done) == 0, "pipe");
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (size_t i = 0; i < step_count; i++)
            perform(steps[2 * i], steps[2 * i + 1]);
        close(done[1]);
        while (getppid() == parent)
            pause();
        _exit(0);
    }
    close(done[1]);
    check(read(done[0], &byte, 1) == 0, "read");
    close(done[0]);
}

/* Takes the step that begins the `count` words, and returns how many it used. */
static size_t take_step(char **words, size_t count)
{
    if (strcmp(words[0], "wait") == 0) {
        wait_for_line(NULL);
        return 1;
    }
    if (strcmp(words[0], "vfork") == 0) {
        lend_memory();
        return 1;
    }

    if (strcmp(words[0], "run") == 0) {
        int status = 0;

        words[0] = "/proc/self/exe";
        if (fork() == 0)
            check(execv(words[0], words) == 0, words[0]);
        check(wait(&status) > 0 && status == 0, "run");
        return count;
    }

    check(count > 1, words[0]);
    size_t number = strtoul(words[1], NULL, 10);
    if (strcmp(words[0], "worker") == 0) {
        check(2 + 2 * number <= count, words[0]);
        fork_worker(words + 2, number);
        return 2 + 2 * number;
    }

    if (strcmp(words[0], "fork") == 0)
        for (; number > 0; number--)
            fork_worker(NULL, 0);
    else if (strcmp(words[0], "exec") == 0)
        check(execvp(words[1], words + 1) == 0, words[1]);
    else if (strcmp(words[0], "bare") == 0)
        execute_on_bare_kernel(words + 1);
    else
        perform(words[0], words[1]);
    return 2;
}

int main(int argc, char **argv)
{
    static char output_buffer[256];

    setvbuf(stdout, output_buffer, _IOLBF, sizeof(output_buffer));
    for (size_t i = 1; i < (size_t)argc;)
        i += take_step(argv + i, (size_t)argc - i);
    return 0;
}
