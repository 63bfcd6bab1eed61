/* flame.c: folded stacks, and the flame graph that is drawn from them. */
#include "cli/common/numbers.h"
#include "cli/common/text.h"
#include "cli/profile/memory.h"
#include "cli/profile/print.h"

#include <inttypes.h>

#define ROW_PIXELS 18
#define HEAD_PIXELS 52
#define NARROWEST_SHARE 0.0002

struct fold {
    const char **names; /* Outermost first. */
    size_t depth;
    uint64_t bytes;
};

/* Sorted, and each stack only once. */
struct folds {
    struct fold *all;
    size_t count;
};

static size_t common_depth(const struct fold *a, const struct fold *b)
{
    size_t depth = 0;

    while (depth < lesser(a->depth, b->depth) && strcmp(a->names[depth], b->names[depth]) == 0)
        depth++;
    return depth;
}

static int by_names(const void *first, const void *second)
{
    const struct fold *a = first, *b = second;
    size_t depth = common_depth(a, b);

    return depth < lesser(a->depth, b->depth) ? strcmp(a->names[depth], b->names[depth])
                                              : compare_numbers(a->depth, b->depth);
}

static struct fold fold_of(const struct stack *stack)
{
    struct fold fold = {.bytes = stack->live.bytes};

    /* Its first frame is somewhere in the middle, and would pass for a thread's start. */
    if (stack->place_count == PROFILE_FRAMES_MAX) {
        fold.names = grown(fold.names, fold.depth, sizeof(*fold.names));
        fold.names[fold.depth++] = "[outer frames left out]";
    }
    for (size_t i = stack->place_count; i-- > 0;) {
        const struct place *place = place_resolve(stack->places[i]);

        for (size_t j = place->frame_count; j-- > 0;) {
            fold.names = grown(fold.names, fold.depth, sizeof(*fold.names));
            fold.names[fold.depth++] = place->frames[j].function;
        }
    }
    return fold;
}

static struct folds fold_all(const struct profile *profile)
{
    struct fold *all = must(calloc(profile->stack_count + 1, sizeof(*all)));
    size_t count = 0, kept = 0;

    for (size_t i = 0; i < profile->stack_count; i++) {
        if (profile->stacks[i].live.bytes != 0)
            all[count++] = fold_of(&profile->stacks[i]);
    }
    qsort(all, count, sizeof(*all), by_names);
    for (size_t i = 0; i < count; i++) {
        if (kept != 0 && by_names(&all[kept - 1], &all[i]) == 0) {
            all[kept - 1].bytes += all[i].bytes;
            free(all[i].names);
        } else {
            all[kept++] = all[i];
        }
    }
    return (struct folds){all, kept};
}

static void release(struct folds folds)
{
    for (size_t i = 0; i < folds.count; i++)
        free(folds.all[i].names);
    free(folds.all);
}

void print_folded(FILE *out, const struct profile *profile)
{
    struct folds folds = fold_all(profile);

    for (const struct fold *fold = folds.all; fold < folds.all + folds.count; fold++) {
        for (size_t i = 0; i < fold->depth; i++) {
            for (const char *each = fold->names[i]; *each != '\0'; each++) {
                if (*each == ';')
                    fputs("\\x3b", out);
                else
                    fputc(*each, out);
            }
            fputc(i + 1 < fold->depth ? ';' : ' ', out);
        }
        fprintf(out, "%" PRIu64 "\n", fold->bytes);
    }
    release(folds);
}

/* For text that is safe for a terminal. XML also forbids U+FFFE and U+FFFF. */
static void print_xml(FILE *out, const char *text)
{
    for (; *text != '\0'; text++) {
        if (strncmp(text, "\xEF\xBF\xBE", 3) == 0 || strncmp(text, "\xEF\xBF\xBF", 3) == 0) {
            fputs("&#xFFFD;", out);
            text += 2;
        } else if (strchr("<>&\"'", *text) != NULL) {
            fprintf(out, "&#%d;", *text);
        } else {
            fputc(*text, out);
        }
    }
}

/* An inner <svg> clips its label, at any width of the window and at any zoom. */
static void print_box(FILE *out, const char *name, size_t row, uint64_t start, uint64_t bytes,
                      uint64_t total)
{
    double share = (double)bytes / (double)greater(total, 1);
    unsigned hash = 0;

    if (share < NARROWEST_SHARE)
        return;
    for (const char *each = name; *each != '\0'; each++)
        hash = hash * 31 + (unsigned char)*each;
    fprintf(out, "<svg x=\"%.4f%%\" y=\"%zu\" width=\"%.4f%%\" height=\"%d\"><title>",
            100 * (double)start / (double)greater(total, 1), HEAD_PIXELS + row * ROW_PIXELS,
            100 * share, ROW_PIXELS);
    print_xml(out, name);
    fprintf(
        out,
        ": %s, %.1f%%</title><rect width=\"100%%\" height=\"100%%\" fill=\"hsl(%u,85%%,%u%%)\"/>"
        "<text x=\"4\" y=\"13\">",
        text_size(bytes).text, 100 * share, 8 + hash % 42, 64 + hash / 42 % 12);
    print_xml(out, name);
    fputs("</text></svg>\n", out);
}

static const char zoom_script[] =
    "<script>\n"
    "const boxes = [...document.querySelectorAll('svg svg')].map(node => ({node,\n"
    "  x: parseFloat(node.getAttribute('x')), width: parseFloat(node.getAttribute('width'))}));\n"
    "for (const chosen of boxes) chosen.node.onclick = () => boxes.forEach(box => {\n"
    "  const scale = x => Math.min(100, Math.max(0, (x - chosen.x) * 100 / chosen.width));\n"
    "  box.node.setAttribute('x', scale(box.x) + '%');\n"
    "  box.node.setAttribute('width', scale(box.x + box.width) - scale(box.x) + '%');\n"
    "});\n"
    "</script>\n";

void print_flame_graph(FILE *out, const struct profile *profile)
{
    struct folds folds = fold_all(profile);
    uint64_t total = 0, end = 0;
    size_t rows = 0, open = 0;

    for (size_t i = 0; i < folds.count; i++) {
        total += folds.all[i].bytes;
        rows = greater(rows, folds.all[i].depth);
    }
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%zu\" "
            "font-family=\"sans-serif\" font-size=\"12\">\n"
            "<style>svg svg{cursor:pointer} svg svg rect{stroke:white} "
            "svg svg:hover rect{stroke:black}</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
            "<text x=\"8\" y=\"22\" font-size=\"17\">",
            HEAD_PIXELS + (rows + 1) * ROW_PIXELS);
    print_xml(out, profile_title(profile).text);
    fputs("</text>\n<text x=\"8\" y=\"41\" fill=\"#555\">Width is memory, and callers are above. "
          "Click a function to zoom in, and the top row to zoom out.</text>\n",
          out);
    print_box(out, "all", 0, 0, total, total);

    /* A box is drawn once the first stack that is not under it has come. */
    uint64_t *starts = must(calloc(rows + 1, sizeof(*starts)));

    for (size_t i = 0; i < folds.count; i++) {
        const struct fold *fold = &folds.all[i];

        for (; open < fold->depth; open++)
            starts[open] = end;
        end += fold->bytes;
        for (size_t kept = i + 1 < folds.count ? common_depth(fold, fold + 1) : 0; open > kept;
             open--)
            print_box(out, fold->names[open - 1], open, starts[open - 1], end - starts[open - 1],
                      total);
    }
    fprintf(out, "%s</svg>\n", zoom_script);
    free(starts);
    release(folds);
}
