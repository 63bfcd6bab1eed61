/*
 * lua_host: runs Lua scripts on a pool of threads, each script under its own budget.
 *
 *     lua_host 8M scripts/primes.lua scripts/runaway.lua scripts/words.lua
 *
 * Lua is the system's own library, and knows nothing of us. A worker enters a
 * tenant's group, and whatever Lua then takes from malloc is charged there. A
 * script that wants too much gets Lua's ordinary "not enough memory", and has a
 * reserve with which to handle it; the others finish.
 *
 * This budgets memory and nothing else. It is no sandbox for hostile scripts.
 *
 * Exits with 0 if every script finished, 1 if one failed, 2 if none could start.
 */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cgmalloc.h>
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#define WORKER_COUNT 4
#define RESERVE_SHARE 64 /* The reserve is 1/64 of the budget. */

struct tenant {
    const char *script;
    cgm_group group;
    uint64_t reserve_bytes;
    size_t refused_bytes; /* The request that Lua is about to repeat, or 0. */
    bool finished;
    char result[200]; /* What the script returned, or its error. */
};

struct queue {
    struct tenant *tenants;
    size_t count;
    atomic_size_t next;
};

static _Noreturn void die(const char *what, int error)
{
    fprintf(stderr, "lua_host: %s: %s\n", what, strerror(error));
    exit(2);
}

/*
 * When Lua is refused, it collects garbage and asks again before it reports an error. The refusal
 * has opened the reserve, so we withhold that again, or the script would carry on and spend it.
 */
static void *reallocate(void *arg, void *object, size_t old_bytes, size_t bytes)
{
    struct tenant *tenant = arg;

    (void)old_bytes;
    if (bytes == 0) {
        free(object);
        return NULL;
    }

    bool is_retry = bytes == tenant->refused_bytes;

    if (is_retry)
        cgm_set(tenant->group, CGM_RESERVE, tenant->reserve_bytes);
    object = realloc(object, bytes);
    tenant->refused_bytes = object == NULL && !is_retry ? bytes : 0;
    return object;
}

/* Even opening the libraries can be refused, so all of it runs in one protected call. */
static int load_and_run(lua_State *lua)
{
    const struct tenant *tenant = lua_touserdata(lua, 1);

    luaL_openlibs(lua);
    if (luaL_loadfile(lua, tenant->script) != LUA_OK)
        return lua_error(lua);
    lua_call(lua, 0, 1);
    luaL_tolstring(lua, -1, NULL);
    return 1;
}

static void run_script(struct tenant *tenant)
{
    lua_State *lua = luaL_newstate();

    if (lua == NULL) {
        snprintf(tenant->result, sizeof(tenant->result), "not enough memory");
        return;
    }
    lua_setallocf(lua, reallocate, tenant);
    lua_pushcfunction(lua, load_and_run);
    lua_pushlightuserdata(lua, tenant);
    tenant->finished = lua_pcall(lua, 1, 1, 0) == LUA_OK;

    /* Converting any other error value to text would allocate, outside the protected call. */
    snprintf(tenant->result, sizeof(tenant->result), "%s",
             lua_type(lua, -1) == LUA_TSTRING ? lua_tostring(lua, -1) : "an error without text");
    lua_close(lua);
}

static void *work(void *arg)
{
    struct queue *queue = arg;

    for (size_t i; (i = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        cgm_scope scope = cgm_enter(queue->tenants[i].group);

        if (scope == 0)
            die("cgm_enter", errno);
        run_script(&queue->tenants[i]);
        cgm_leave(scope);
    }
    return NULL;
}

static void run_pool(struct queue *queue)
{
    pthread_t workers[WORKER_COUNT];

    for (size_t i = 0; i < WORKER_COUNT; i++) {
        int error = pthread_create(&workers[i], NULL, work, queue);

        if (error != 0)
            die("pthread_create", error);
    }
    for (size_t i = 0; i < WORKER_COUNT; i++)
        pthread_join(workers[i], NULL);
}

static void report_and_remove(const struct tenant *tenant)
{
    uint64_t peak_bytes = 0;

    if (cgm_get(tenant->group, CGM_PEAK, &peak_bytes) != 0 || cgm_remove(tenant->group) != 0)
        die(tenant->script, errno);
    printf("%s %s: %s (peak %" PRIu64 " KiB)\n", tenant->script,
           tenant->finished ? "finished" : "failed", tenant->result, peak_bytes / 1024);
}

int main(int argc, char **argv)
{
    uint64_t budget_bytes = 0;

    if (argc < 3) {
        fprintf(stderr, "usage: lua_host BUDGET SCRIPT...\n");
        return 2;
    }
    if (cgm_parse_size(argv[1], &budget_bytes) != 0) {
        fprintf(stderr, "lua_host: \"%s\" is not a size such as 8M\n", argv[1]);
        return 2;
    }
    if (!cgm_is_malloc()) {
        fprintf(stderr, "lua_host: malloc is not cgmalloc's, so no budget would hold\n");
        return 2;
    }

    struct queue queue = {.count = (size_t)argc - 2};
    queue.tenants = calloc(queue.count, sizeof(*queue.tenants));
    if (queue.tenants == NULL)
        die("calloc", errno);
    for (size_t i = 0; i < queue.count; i++) {
        struct tenant *tenant = &queue.tenants[i];

        tenant->script = argv[i + 2];
        tenant->group = cgm_create(cgm_home(), NULL, 0);
        tenant->reserve_bytes = budget_bytes / RESERVE_SHARE;
        if (tenant->group == 0 || cgm_set(tenant->group, CGM_MAX, budget_bytes) != 0 ||
            cgm_set(tenant->group, CGM_RESERVE, tenant->reserve_bytes) != 0)
            die(tenant->script, errno);
    }

    run_pool(&queue);

    bool all_finished = true;
    for (size_t i = 0; i < queue.count; i++) {
        report_and_remove(&queue.tenants[i]);
        all_finished = all_finished && queue.tenants[i].finished;
    }
    free(queue.tenants);
    return all_finished ? 0 : 1;
}
