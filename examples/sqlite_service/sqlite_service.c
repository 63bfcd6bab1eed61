/*
 * sqlite_service: runs many tenants' SQL on a pool of threads, each tenant under its own budget.
 *
 *     echo "acme SELECT 6 * 7" | sqlite_service /var/lib/tenants 16M 8M
 *
 * Each line of input is a tenant's name and some SQL. A tenant has a database file in the
 * folder, a budget (16M here), and a soft limit (8M) down to which its page cache is shrunk
 * between requests. The rest of the budget is then free for the next query.
 *
 * Exits with 0 if every request succeeded, 1 if one failed, 2 if the service could not go on.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cgmalloc.h>
#include <sqlite3.h>

#define WORKER_COUNT 4

struct tenant {
    struct tenant *next;
    char name[CGM_NAME_MAX + 1];
    cgm_group group;
    sqlite3 *database;

    /* A tenant's requests run one at a time, in the order in which they came. */
    unsigned next_ticket; /* Under input_lock. */
    unsigned turn;        /* Under turn_lock. */
    bool was_refused;     /* Belongs to the request whose turn it is. */
};

static const char *folder;
static const char *max_text;
static const char *high_text;
static struct tenant *tenants; /* Under input_lock. */
static atomic_uint failure_count;

static pthread_mutex_t input_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;

static _Noreturn void die(const char *what, const char *why)
{
    fprintf(stderr, "sqlite_service: %s: %s\n", what, why);
    exit(2);
}

/* Not a direct shrinker: it runs in cgm_checkpoint, when this thread is not inside SQLite. */
static void drop_page_cache(cgm_group group, size_t bytes, void *tenant)
{
    (void)group;
    (void)bytes;
    sqlite3_db_release_memory(((struct tenant *)tenant)->database);
}

/* Some SQL functions, such as group_concat, carry on after a refusal. This ends their query. */
static int interrupt_query(cgm_group group, size_t bytes, void *arg)
{
    struct tenant *tenant = arg;

    (void)group;
    (void)bytes;
    tenant->was_refused = true;
    sqlite3_interrupt(tenant->database);
    return 0;
}

/* The connection itself is the service's, so that even a tenant with no budget has one. */
static void open_database(struct tenant *tenant)
{
    char *path = sqlite3_mprintf("%s/%s.db", folder, tenant->name);

    if (path == NULL || sqlite3_open(path, &tenant->database) != SQLITE_OK)
        die(tenant->name, sqlite3_errmsg(tenant->database));
    sqlite3_free(path);
}

/* NULL, with errno, if a group cannot have that name. */
static struct tenant *find_or_add_tenant(const char *name)
{
    for (struct tenant *tenant = tenants; tenant != NULL; tenant = tenant->next) {
        if (strcmp(tenant->name, name) == 0)
            return tenant;
    }

    cgm_group group = cgm_create(cgm_home(), name, 0);

    if (group == 0)
        return NULL;

    struct tenant *tenant = malloc(sizeof(*tenant));

    if (tenant == NULL)
        die(name, strerror(errno));
    *tenant = (struct tenant){.next = tenants, .group = group};
    cgm_name(group, tenant->name, sizeof(tenant->name));
    open_database(tenant);
    if (cgm_write(group, "memory.max", max_text) != 0 ||
        cgm_write(group, "memory.high", high_text) != 0 ||
        cgm_add_shrinker(group, drop_page_cache, tenant, 0) != 0 ||
        cgm_add_max_hook(group, interrupt_query, tenant, 0) != 0)
        die(name, strerror(errno));
    tenants = tenant;
    return tenant;
}

static int print_row(void *tenant, int count, char **values, char **names)
{
    (void)names;
    flockfile(stdout);
    printf("%s:", ((struct tenant *)tenant)->name);
    for (int i = 0; i < count; i++)
        printf(" %s", values[i] != NULL ? values[i] : "NULL");
    putchar('\n');
    funlockfile(stdout);
    return 0;
}

static void report_failure(const char *name, const char *why)
{
    printf("%s failed: %s\n", name, why);
    failure_count++;
}

static void serve(struct tenant *tenant, const char *sql)
{
    cgm_scope scope = cgm_enter(tenant->group);

    if (scope == 0)
        die(tenant->name, strerror(errno));
    tenant->was_refused = false;

    int status = sqlite3_exec(tenant->database, sql, print_row, tenant, NULL);

    cgm_leave(scope);
    if (status != SQLITE_OK)
        report_failure(tenant->name,
                       tenant->was_refused ? "over budget" : sqlite3_errmsg(tenant->database));
    cgm_checkpoint(0);
}

static void serve_in_turn(struct tenant *tenant, unsigned ticket, const char *sql)
{
    pthread_mutex_lock(&turn_lock);
    while (tenant->turn != ticket)
        pthread_cond_wait(&turn_changed, &turn_lock);
    pthread_mutex_unlock(&turn_lock);

    serve(tenant, sql);

    pthread_mutex_lock(&turn_lock);
    tenant->turn++;
    pthread_cond_broadcast(&turn_changed);
    pthread_mutex_unlock(&turn_lock);
}

static void *work(void *arg)
{
    char *line = NULL;
    size_t capacity = 0;

    pthread_mutex_lock(&input_lock);
    while (getline(&line, &capacity, stdin) >= 0) {
        char *sql;
        const char *name = strtok_r(line, " \t\r\n", &sql);
        struct tenant *tenant = name == NULL ? NULL : find_or_add_tenant(name);

        if (tenant != NULL) {
            unsigned ticket = tenant->next_ticket++;

            pthread_mutex_unlock(&input_lock);
            serve_in_turn(tenant, ticket, sql);
            pthread_mutex_lock(&input_lock);
        } else if (name != NULL) {
            report_failure("a new tenant", strerror(errno));
        }
    }
    pthread_mutex_unlock(&input_lock);
    free(line);
    return arg;
}

static const char *size_argument(const char *text)
{
    uint64_t bytes;

    if (cgm_parse_size(text, &bytes) != 0)
        die(text, "not a size such as 16M");
    return text;
}

int main(int argc, char **argv)
{
    static char output[BUFSIZ];
    pthread_t workers[WORKER_COUNT];

    if (argc != 4)
        die("usage", "sqlite_service FOLDER MAX HIGH");
    if (!cgm_is_malloc())
        die("malloc", "it is not cgmalloc's, so no budget would hold");
    folder = argv[1];
    max_text = size_argument(argv[2]);
    high_text = size_argument(argv[3]);

    /* Otherwise the first tenant to print would pay for the buffer. */
    setvbuf(stdout, output, _IOLBF, sizeof(output));

    /* With statistics on, SQLite holds one global lock around every malloc, and so every hook. */
    if (sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0) != SQLITE_OK ||
        sqlite3_initialize() != SQLITE_OK)
        die("SQLite", "cannot start");

    for (size_t i = 0; i < WORKER_COUNT; i++) {
        int error = pthread_create(&workers[i], NULL, work, NULL);

        if (error != 0)
            die("pthread_create", strerror(error));
    }
    for (size_t i = 0; i < WORKER_COUNT; i++)
        pthread_join(workers[i], NULL);
    for (const struct tenant *tenant = tenants; tenant != NULL; tenant = tenant->next)
        sqlite3_close(tenant->database);
    return failure_count == 0 ? 0 : 1;
}
