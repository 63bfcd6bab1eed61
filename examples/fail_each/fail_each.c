/*
 * fail_each: tests every out-of-memory path of a job, by refusing each of its allocations in turn.
 *
 * The job here uses SQLite. Each time it must give the right answer or SQLITE_NOMEM, and free all
 * that it took. To see where a leak came from, run this with CGMALLOC_PROFILE=prof and
 * CGMALLOC_PROFILE_INTERVAL=1, and then `cgmalloc profile prof --group job`.
 */
#include <cgmalloc.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECTED_TOTAL 1275

static const char script[] =
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, amount INTEGER);"
    "CREATE INDEX by_customer ON orders(customer);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)"
    "    INSERT INTO orders SELECT i, 'customer ' || (i % 7), i FROM n;"
    "SELECT sum(amount) FROM orders GROUP BY customer ORDER BY 1;";

static int add_row(void *total, int count, char **values, char **names)
{
    (void)count, (void)names;
    /* SQLite gives NULL if it had no memory for the text, and reports that afterwards. */
    if (values[0] != NULL)
        *(long *)total += strtol(values[0], NULL, 10);
    return 0;
}

static int run_job(long *total)
{
    sqlite3 *database = NULL;
    int status = sqlite3_open(":memory:", &database);

    if (status == SQLITE_OK)
        status = sqlite3_exec(database, script, add_row, total, NULL);
    sqlite3_close(database);
    return status;
}

int main(void)
{
    cgm_group group = cgm_create(cgm_home(), "job", 0);
    uint64_t nth = 0, left = 0, leaked = 0, survived = 0;
    long total = 0;

    /* What a library sets up once and keeps is not a leak, so the first run is outside. */
    if (group == 0 || !cgm_is_malloc() || run_job(&total) != SQLITE_OK) {
        fputs("fail_each: cannot run the job\n", stderr);
        return 1;
    }
    while (left == 0) {
        cgm_scope scope = cgm_enter(group);

        if (scope == 0 || cgm_set(group, CGM_FAIL_NTH, ++nth) != 0) {
            perror("fail_each");
            return 1;
        }
        total = 0;

        int status = run_job(&total);

        cgm_leave(scope);
        cgm_get(group, CGM_FAIL_NTH, &left); /* Not 0 once the job has fewer allocations. */
        cgm_get(group, CGM_LIVE, &leaked);
        if (leaked != 0 ||
            (status == SQLITE_OK ? total != EXPECTED_TOTAL : status != SQLITE_NOMEM)) {
            printf("Refusing allocation %" PRIu64 " gave \"%s\" and a total of %ld, and leaked "
                   "%" PRIu64 " bytes.\n",
                   nth, sqlite3_errstr(status), total, leaked);
            return 1;
        }
        survived += status == SQLITE_OK && left == 0;
    }
    printf("Refused each of %" PRIu64 " allocations in turn. The job could do without %" PRIu64
           " of them. Nothing leaked.\n",
           nth - 1, survived);
    return 0;
}
