/*
 * native.h: what the parts of the extension share.
 *
 * A context variable names the present budget, and each thread follows it: before it allocates, it
 * looks whether its context has changed. So any scheduler that keeps contexts apart keeps budgets
 * apart. Everything here needs the GIL, unless it says otherwise.
 */
#ifndef NATIVE_H
#define NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cgmalloc.h>
#include <stdbool.h>

#ifdef Py_GIL_DISABLED
#error "A free-threaded Python does not let its object allocator be replaced."
#endif

enum figure {
    FIGURE_LIVE,
    FIGURE_PEAK,
    FIGURE_REFUSALS,
    FIGURE_COUNT
};

struct budget {
    PyObject base;
    struct budget *outer; /* A reference to the budget that was open around this one, or NULL. */
    cgm_group group;      /* 0 until the block begins. Removed once no block in it is open. */
    bool is_open;
    uint64_t limit_bytes;
    uint64_t figures[FIGURE_COUNT]; /* As last read, which is final once the group is removed. */
};

/* Needs no GIL. */
struct follower {
    const PyThreadState *state; /* The thread's own, or `no_state`. Asking would cost a call. */
    uint64_t context_version;   /* The state's, when the thread last followed it. */
    cgm_group group;            /* 0 outside any budget. */
    cgm_group outside;          /* Where the thread was before it came into a budget. */
    uint64_t grace_bytes;       /* What it may still overdraw to handle its last MemoryError. */
};

/* The other models would call malloc on first use, and cost a call on every use. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

extern THREAD_LOCAL struct follower follower;
extern const PyThreadState no_state; /* Its context always seems to have changed. */
extern PyObject *budget_variable;

/* The innermost budget of this context that is still open. Borrowed, or NULL. */
struct budget *context_budget(void);

/* Moves the thread to that budget's group. Allocates no Python object, and cannot fail. */
void context_follow(void);

/* Lets the library serve the thread directly, until its context changes. */
void context_begin_short_cuts(void);

/* Calls arguments[0] with the others, in `context`. Unless NULL, `budget` is set there first. */
PyObject *context_call(PyObject *context, struct budget *budget, PyObject *const *arguments,
                       Py_ssize_t count, PyObject *keywords);

/* Makes Context.run follow at once, for libraries that call malloc before Python allocates. */
int context_hook_run(void);

PyObject *hook_interpreter(PyObject *module, PyObject *unused);
PyObject *hook_numpy(PyObject *module, PyObject *capsule);

#endif
