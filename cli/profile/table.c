/* table.c: the largest call sites, for people to read. */
#include "cli/common/numbers.h"
#include "cli/common/text.h"
#include "cli/profile/memory.h"
#include "cli/profile/print.h"

#include <inttypes.h>

#define SITE_FRAMES 5 /* Enough to see past a program's own wrappers of malloc. */
#define TABLE_ROWS 20
#define MESSAGE_ROWS 5
#define MESSAGE_FRAMES 3
#define NAME_COLUMNS 110

struct site {
    const char *group;
    struct profile_amount amount;
    const struct frame *frames[SITE_FRAMES];
    size_t frame_count;
};

struct sites {
    struct site *all;
    size_t count;
};

static uint64_t total_bytes(const struct profile *profile)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < profile->stack_count; i++)
        bytes += profile->stacks[i].live.bytes;
    return bytes;
}

struct title profile_title(const struct profile *profile)
{
    static const char *const moments[] = {"now", "at the peak", "at the last refusal"};
    bool is_over = profile->query.moment == AT_NOW && profile->running_count == 0;
    bool is_all = strcmp(profile->query.group, "/") == 0;
    char *group = escaped_copy(profile->query.group);
    struct title title;

    snprintf(title.text, sizeof(title.text), "%s held%s%.800s %s",
             text_size(total_bytes(profile)).text, is_all ? "" : " in ", is_all ? "" : group,
             is_over ? "at the end" : moments[profile->query.moment]);
    free(group);
    return title;
}

/* A container's innards would fill every row, and say nothing about who uses it. */
static bool is_cxx_library(const struct frame *frame)
{
    return strncmp(frame->function, "operator new", 12) == 0 ||
           (frame->file != NULL ? strstr(frame->file, "/include/c++/") != NULL
                                : strncmp(frame->function, "std::", 5) == 0 ||
                                      strncmp(frame->function, "void std::", 10) == 0);
}

static struct site site_of(const struct stack *stack)
{
    struct site site = {stack->group, .amount = stack->live};

    for (size_t i = 0; i < stack->place_count && site.frame_count < SITE_FRAMES; i++) {
        const struct place *place = place_resolve(stack->places[i]);

        for (size_t j = 0; j < place->frame_count && site.frame_count < SITE_FRAMES; j++) {
            if (site.frame_count != 0 || !is_cxx_library(&place->frames[j]))
                site.frames[site.frame_count++] = &place->frames[j];
            if (site.frame_count != 0 && strcmp(place->frames[j].function, "main") == 0)
                return site;
        }
    }
    if (site.frame_count == 0)
        site.frames[site.frame_count++] = stack->places[0]->frames;
    return site;
}

static int by_place(const void *first, const void *second)
{
    const struct site *a = first, *b = second;
    int order = strcmp(a->group, b->group);

    for (size_t i = 0; order == 0 && i < lesser(a->frame_count, b->frame_count); i++) {
        const struct frame *x = a->frames[i], *y = b->frames[i];

        order = strcmp(x->function, y->function);
        order = order != 0 ? order : (x->line > y->line) - (x->line < y->line);
        if (order == 0)
            order = strcmp(x->file == NULL ? "" : x->file, y->file == NULL ? "" : y->file);
    }
    return order != 0 ? order : compare_numbers(a->frame_count, b->frame_count);
}

static int by_size(const void *first, const void *second)
{
    const struct site *a = first, *b = second;
    int order = compare_numbers(b->amount.bytes, a->amount.bytes);

    return order != 0 ? order : by_place(a, b);
}

static struct sites largest_sites(const struct profile *profile)
{
    struct site *all = must(calloc(profile->stack_count + 1, sizeof(*all)));
    size_t count = 0, kept = 0;

    for (size_t i = 0; i < profile->stack_count; i++) {
        if (profile->stacks[i].live.bytes != 0)
            all[count++] = site_of(&profile->stacks[i]);
    }
    qsort(all, count, sizeof(*all), by_place);
    for (size_t i = 0; i < count; i++) {
        if (kept != 0 && by_place(&all[kept - 1], &all[i]) == 0) {
            all[kept - 1].amount.bytes += all[i].amount.bytes;
            all[kept - 1].amount.count += all[i].amount.count;
        } else {
            all[kept++] = all[i];
        }
    }
    qsort(all, kept, sizeof(*all), by_size);
    return (struct sites){all, kept};
}

static void print_frame(FILE *out, const struct frame *frame, bool is_brief)
{
    int columns = text_columns(frame->function);

    text_print_fitted(out, frame->function, columns < NAME_COLUMNS ? columns : NAME_COLUMNS);
    if (frame->file != NULL)
        fprintf(out, " (%s:%d)", is_brief ? basename(frame->file) : frame->file, frame->line);
}

void print_table(FILE *out, const struct profile *profile)
{
    struct sites sites = largest_sites(profile);
    uint64_t total = total_bytes(profile), rest = total;

    fprintf(out, "%s, by %zu process%s (%zu running). ", profile_title(profile).text,
            profile->process_count, profile->process_count == 1 ? "" : "es",
            profile->running_count);
    if (profile->interval_bytes == 1)
        fputs("Every object was sampled.\n", out);
    else
        fprintf(out, "Estimated from one sample in %s.\n", text_size(profile->interval_bytes).text);
    fprintf(out, "\n%8s %6s %10s  %s\n", "BYTES", "SHARE", "OBJECTS", "GROUP AND CALL SITE");
    for (size_t i = 0; i < lesser(sites.count, TABLE_ROWS); i++) {
        const struct site *site = &sites.all[i];
        char *group = escaped_copy(site->group);

        fprintf(out, "%8s %5.1f%% %10" PRIu64 "  %s  ", text_size(site->amount.bytes).text,
                100 * (double)site->amount.bytes / (double)greater(total, 1),
                (site->amount.count + PROFILE_ONE_OBJECT / 2) / PROFILE_ONE_OBJECT, group);
        for (size_t j = 0; j < site->frame_count; j++) {
            if (j != 0)
                fprintf(out, "%30sfrom ", "");
            print_frame(out, site->frames[j], false);
            fputc('\n', out);
        }
        rest -= site->amount.bytes;
        free(group);
    }
    if (sites.count > TABLE_ROWS)
        fprintf(out, "%8s %5.1f%% %10s  at %zu other sites\n", text_size(rest).text,
                100 * (double)rest / (double)greater(total, 1), "", sites.count - TABLE_ROWS);
    free(sites.all);
}

void print_largest(const struct profile *profile)
{
    struct sites sites = largest_sites(profile);

    say("%s%s", profile_title(profile).text, sites.count == 0 ? "" : ", most of it by:");
    for (size_t i = 0; i < lesser(sites.count, MESSAGE_ROWS); i++) {
        const struct site *site = &sites.all[i];

        fprintf(stderr, "cgmalloc: %8s  ", text_size(site->amount.bytes).text);
        for (size_t j = 0; j < lesser(site->frame_count, MESSAGE_FRAMES); j++) {
            fputs(j == 0 ? "" : ", from ", stderr);
            print_frame(stderr, site->frames[j], true);
        }
        fputc('\n', stderr);
    }
    free(sites.all);
}
