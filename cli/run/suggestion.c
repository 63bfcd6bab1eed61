#include "cli/run/suggestion.h"

#include "cli/common/numbers.h"
#include "cli/run/history.h"
#include "cli/run/runtimes.h"

#include <signal.h>

/* For the reserve, for what samples miss, and for one run's difference from the next. */
#define MARGIN_DIVISOR 8
#define MARGIN_BYTES (2 * MIB)

/* Parallel jobs may overlap worse next time, by up to this share of the peak. */
#define OVERLAP_DIVISOR 6

#define ROUNDING_DIVISOR 32

static bool is_wanted;

/* The most seen, by reach_of. */
static uint64_t whole_bytes;
static uint64_t without_java_bytes; /* While no JVM ran. */
static uint64_t beside_java_bytes;  /* While some did, outside their heaps. */
static uint64_t largest_bytes;      /* Of one process. */
static uint64_t jvm_count;

void suggestion_start(bool is_hinted)
{
    is_wanted = true;
    runtimes_start(is_hinted);
}

/* A new block must fit beside all else. If it stays untouched, its room goes to others. */
static uint64_t reach_of(const struct process *process, uint64_t since_ms)
{
    const struct sample *sample = &process->sample;

    if (process->member.supervised != 0)
        return sample->total_bytes;
    return greater(process->member.charged,
                   sample->total_bytes +
                       (sample->promised_ms >= since_ms ? sample->promised_bytes : 0));
}

void suggestion_note_sample(uint64_t sampled_ms)
{
    if (!is_wanted)
        return;

    struct java_heaps heaps = runtimes_note_sample();
    uint64_t bytes = 0;

    FOR_EACH_DESCENDANT (each) {
        uint64_t reach_bytes = reach_of(each, sampled_ms);

        bytes += reach_bytes;
        largest_bytes = greater(largest_bytes, greater(each->sample.peak_bytes, reach_bytes));
    }
    whole_bytes = greater(whole_bytes, bytes);
    jvm_count = greater(jvm_count, heaps.count);
    if (heaps.count == 0)
        without_java_bytes = greater(without_java_bytes, bytes);
    else
        beside_java_bytes = greater(beside_java_bytes, bytes - heaps.bytes);
}

static uint64_t round_up(uint64_t bytes)
{
    uint64_t unit = MIB;

    while (unit * 2 <= bytes / ROUNDING_DIVISOR)
        unit *= 2;
    return (bytes + unit - 1) / unit * unit;
}

static uint64_t with_margin(uint64_t bytes)
{
    return round_up(bytes + bytes / MARGIN_DIVISOR + MARGIN_BYTES);
}

static uint64_t with_overlap(uint64_t bytes)
{
    if (history.most_jobs <= 1)
        return bytes;
    return bytes + lesser(bytes / OVERLAP_DIVISOR, sub_or_zero(bytes, largest_bytes));
}

/* A service ends by being told to. */
static bool has_run_its_course(int status)
{
    return status == 0 || status == 128 + SIGTERM || status == 128 + SIGINT;
}

static const char *why_not(const struct evidence *evidence)
{
    if (!evidence->was_sampled)
        return "the job could not be sampled";
    if (evidence->was_held_back)
        return "a limit held the job back, so it may need more than it got";
    return has_run_its_course(evidence->status)
               ? NULL
               : "the command failed, so it may have stopped short";
}

struct suggestion suggestion_make(const struct evidence *evidence)
{
    if (!is_wanted || why_not(evidence) != NULL)
        return (struct suggestion){CGM_UNLIMITED, why_not(evidence)};

    struct runtime_needs needs = runtimes_finish();
    uint64_t burst_bytes = sub_or_zero(history.peak_bytes, whole_bytes);
    uint64_t held_bytes = greater(whole_bytes + burst_bytes, evidence->charged_peak_bytes);
    uint64_t plain_bytes = with_margin(
        with_overlap(greater(without_java_bytes + burst_bytes, evidence->charged_peak_bytes)));

    /* The heap that a runtime took from this run's max was enough. */
    uint64_t least_bytes = round_up(lesser(needs.least_budget_bytes, evidence->max_bytes));
    uint64_t bytes = greater(plain_bytes, least_bytes);

    /* A larger budget gives each JVM a larger heap, which needs room in its turn. */
    for (uint64_t last = 0; jvm_count != 0 && bytes != last;) {
        last = bytes;
        bytes = greater(bytes, with_margin(beside_java_bytes + burst_bytes +
                                           jvm_count * jvm_heap_filled(&needs.habits, bytes)));
    }
    /* This run is the best evidence, if it fitted with ease. Paced jobs fill whatever they get. */
    if ((evidence->was_paced ? held_bytes : with_margin(with_overlap(held_bytes))) <=
        evidence->max_bytes)
        bytes = lesser(bytes, add_or_max(evidence->max_bytes, MIB - 1) / MIB * MIB);

    if (least_bytes >= bytes && needs.may_be_garbage)
        return (struct suggestion){bytes, "java may need far less: it kept its garbage, which it "
                                          "does not when it is measured under a --max below 1.75G"};
    if (least_bytes >= bytes && bytes > with_margin(held_bytes))
        return (struct suggestion){bytes, "java and node take only a share of the budget for "
                                          "their heaps; -Xmx or --max-old-space-size lets them "
                                          "pass with less"};
    if (bytes < held_bytes)
        return (struct suggestion){bytes, "java filled its heap with garbage, and collects "
                                          "sooner under a smaller budget"};
    if (held_bytes / 2 > history.peak_bytes + MARGIN_BYTES)
        return (struct suggestion){bytes, "most of it was allocated but never touched, which "
                                          "--resident would not count"};
    return (struct suggestion){bytes, NULL};
}
