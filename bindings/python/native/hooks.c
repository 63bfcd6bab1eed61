/*
 * hooks.c: the interpreter's and numpy's allocators.
 *
 * Once hooked, they stay hooked. What was allocated before goes back to the allocator that it came
 * from. The hooks keep that allocator's `ctx`, so a thread that calls one while it is being
 * replaced passes the right one either way.
 */
#include "native.h"

#define LIKELY(condition) __builtin_expect(condition, 1)
#define SLOW_PATH __attribute__((noinline))

#define SCHEDULER_MAX_BYTES 1024 /* Above a handle, a future and a block of the ready queue. */

static PyMemAllocatorEx old_raw, old_mem, old_object;

/* ---- Refusals ---- */

static bool has_gil(void)
{
    const PyThreadState *running = _PyThreadState_UncheckedGet();

    return running != NULL && running == PyGILState_GetThisThreadState();
}

/* Refused here, the interpreter retries for ever or aborts. The second case makes the exception. */
static bool is_raising(void)
{
    return PyErr_Occurred() != NULL || PyThreadState_Get()->recursion_headroom > 0;
}

static PyObject *name_key;

/* Refused here, the loop loses a wake-up, and some task never ends. Queues hold users' data. */
static bool is_scheduling(void)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *name = globals != NULL ? PyDict_GetItem(globals, name_key) : NULL;

    if (name == NULL || !PyUnicode_Check(name) || !PyUnicode_IS_ASCII(name))
        return false;

    const char *text = PyUnicode_DATA(name);

    return strncmp(text, "asyncio.", strlen("asyncio.")) == 0 &&
           strcmp(text, "asyncio.queues") != 0;
}

static void *resize_in(cgm_scope scope, void *object, size_t size)
{
    void *resized = cgm_resize(object, size, 0);

    cgm_leave(scope);
    return resized;
}

/*
 * A refusal lets the thread overdraw a little, for the traceback and the handlers. It gets half the
 * overdraft, so that there is some left if it catches the error and fills the budget again.
 */
SLOW_PATH static void *retry(void *object, size_t size)
{
    void *resized = NULL;

    if (follower.group == 0)
        return NULL;
    if (size <= follower.grace_bytes && (resized = resize_in(cgm_enter_nofail(), object, size))) {
        follower.grace_bytes -= Py_MIN(follower.grace_bytes, cgm_usable_size(resized));
        return resized;
    }
    if (size <= SCHEDULER_MAX_BYTES && has_gil() && (is_raising() || is_scheduling()))
        return resize_in(cgm_enter(follower.outside), object, size);
    if (cgm_get(follower.group, CGM_OVERDRAFT, &follower.grace_bytes) == 0)
        follower.grace_bytes /= 2;
    return NULL;
}

/* ---- With the GIL ---- */

static inline void follow(void)
{
    const PyThreadState *state = _PyThreadState_UncheckedGet();

    if (LIKELY(state != NULL) && !LIKELY(state->context_ver == follower.context_version))
        context_follow();
}

static inline void *allocate(size_t size)
{
    void *object = cgm_alloc(size, 0, 0);

    return LIKELY(object != NULL) ? object : retry(NULL, size);
}

static void *allocate_zeroed(size_t count, size_t size)
{
    if (__builtin_mul_overflow(count, size, &size))
        return NULL;

    void *object = cgm_alloc(size, 0, CGM_ALLOC_ZERO);

    if (object == NULL && (object = retry(NULL, size)) != NULL)
        memset(object, 0, size);
    return object;
}

static void *resize(void *object, size_t size)
{
    void *resized = cgm_resize(object, size, 0);

    return resized != NULL ? resized : retry(object, size);
}

typedef void *realloc_fn(void *ctx, void *object, size_t size);

/* The old allocator does not tell an object's size, so it first makes it the size that we copy. */
static void *take_over(realloc_fn *old_realloc, cgm_free_fn *old_free, void *ctx, void *object,
                       size_t size)
{
    if (follower.group == 0)
        return old_realloc(ctx, object, size);

    void *ours = allocate(size);

    if (ours == NULL)
        return NULL;

    /* The old allocator may itself end in ours, and the budget should not pay twice. */
    cgm_scope scope = cgm_enter(follower.outside);

    object = old_realloc(ctx, object, size);
    cgm_leave(scope);
    if (object == NULL) {
        cgm_free(ours);
        return NULL;
    }
    memcpy(ours, object, size);
    old_free(object);
    return ours;
}

static bool is_ours(const void *object)
{
    return object == NULL || cgm_usable_size(object) != 0;
}

static void *hooked_malloc(void *ctx, size_t size)
{
    (void)ctx;
    follow();
    return allocate(size);
}

static void *hooked_calloc(void *ctx, size_t count, size_t size)
{
    (void)ctx;
    follow();
    return allocate_zeroed(count, size);
}

/*
 * Debug hooks, which have a `ctx`, hand out pointers into the middle of what may be our objects.
 * They get the careful free, which can tell.
 */
#define DEFINE_DOMAIN(name, follow_context)                                                        \
    static void name##_old_free(void *object)                                                      \
    {                                                                                              \
        old_##name.free(old_##name.ctx, object);                                                   \
    }                                                                                              \
    static void name##_free(void *ctx, void *object)                                               \
    {                                                                                              \
        (void)ctx;                                                                                 \
        cgm_free_or(object, name##_old_free);                                                      \
    }                                                                                              \
    static void name##_careful_free(void *ctx, void *object)                                       \
    {                                                                                              \
        (void)ctx;                                                                                 \
        (is_ours(object) ? cgm_free : name##_old_free)(object);                                    \
    }                                                                                              \
    static void *name##_realloc(void *ctx, void *object, size_t size)                              \
    {                                                                                              \
        follow_context();                                                                          \
        return is_ours(object)                                                                     \
                   ? resize(object, size)                                                          \
                   : take_over(old_##name.realloc, name##_old_free, ctx, object, size);            \
    }

/* ---- With or without the GIL. Outside a budget, these leave the old allocator in charge. ---- */

static bool is_in_budget(void)
{
    if (has_gil())
        follow();
    return follower.group != 0;
}

static void *raw_malloc(void *ctx, size_t size)
{
    return is_in_budget() ? allocate(size) : old_raw.malloc(ctx, size);
}

static void *raw_calloc(void *ctx, size_t count, size_t size)
{
    return is_in_budget() ? allocate_zeroed(count, size) : old_raw.calloc(ctx, count, size);
}

DEFINE_DOMAIN(raw, is_in_budget)
DEFINE_DOMAIN(mem, follow)
DEFINE_DOMAIN(object, follow)

static void hook_domain(PyMemAllocatorDomain domain, PyMemAllocatorEx *old, PyMemAllocatorEx hooks,
                        void (*careful_free)(void *, void *))
{
    PyMem_GetAllocator(domain, old);
    hooks.ctx = old->ctx;
    if (old->ctx != NULL)
        hooks.free = careful_free;
    PyMem_SetAllocator(domain, &hooks);
}

PyObject *hook_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (old_raw.malloc != NULL)
        Py_RETURN_NONE;
    name_key = PyUnicode_InternFromString("__name__");
    if (name_key == NULL || (cgm_is_malloc() && context_hook_run() != 0))
        return NULL;
    hook_domain(PYMEM_DOMAIN_RAW, &old_raw,
                (PyMemAllocatorEx){NULL, raw_malloc, raw_calloc, raw_realloc, raw_free},
                raw_careful_free);
    hook_domain(PYMEM_DOMAIN_MEM, &old_mem,
                (PyMemAllocatorEx){NULL, hooked_malloc, hooked_calloc, mem_realloc, mem_free},
                mem_careful_free);
    hook_domain(PYMEM_DOMAIN_OBJ, &old_object,
                (PyMemAllocatorEx){NULL, hooked_malloc, hooked_calloc, object_realloc, object_free},
                object_careful_free);
    Py_RETURN_NONE;
}

/* ---- numpy. Its ABI is stated here, so that it need not be installed when we are built. ---- */

#define NUMPY_FEATURE_VERSION_SLOT 211
#define NUMPY_DEFAULT_HANDLER_SLOT 306
#define NUMPY_1_22 0xf /* The first with handlers. */

struct numpy_handler {
    char name[127];
    uint8_t version;
    void *ctx;
    void *(*malloc)(void *ctx, size_t size);
    void *(*calloc)(void *ctx, size_t count, size_t size);
    realloc_fn *realloc;
    void (*free)(void *ctx, void *object, size_t size);
};

static struct numpy_handler old_numpy;

static void *numpy_malloc(void *ctx, size_t size)
{
    return is_in_budget() ? allocate(size) : old_numpy.malloc(ctx, size);
}

static void *numpy_calloc(void *ctx, size_t count, size_t size)
{
    return is_in_budget() ? allocate_zeroed(count, size) : old_numpy.calloc(ctx, count, size);
}

/* The default handler is malloc, with a cache that it uses for small sizes. */
static void numpy_old_free(void *object)
{
    old_numpy.free(old_numpy.ctx, object, PY_SSIZE_T_MAX);
}

static void *numpy_realloc(void *ctx, void *object, size_t size)
{
    is_in_budget();
    return is_ours(object) ? resize(object, size)
                           : take_over(old_numpy.realloc, numpy_old_free, ctx, object, size);
}

static void numpy_free(void *ctx, void *object, size_t size)
{
    if (is_ours(object))
        cgm_free(object);
    else
        old_numpy.free(ctx, object, size);
}

/* Edits the default handler, because one that is set applies to a single context. */
PyObject *hook_numpy(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    void **table = PyCapsule_GetPointer(capsule, NULL);

    if (table == NULL)
        return NULL;
    if (old_numpy.malloc != NULL)
        Py_RETURN_NONE;
    if (((unsigned (*)(void))table[NUMPY_FEATURE_VERSION_SLOT])() < NUMPY_1_22) {
        if (!cgm_is_malloc() &&
            PyErr_WarnEx(NULL, "budgets do not count the arrays of a numpy before 1.22", 1) != 0)
            return NULL;
        Py_RETURN_NONE;
    }

    struct numpy_handler *handler =
        PyCapsule_GetPointer(*(PyObject **)table[NUMPY_DEFAULT_HANDLER_SLOT], "mem_handler");

    if (handler == NULL)
        return NULL;
    old_numpy = *handler;
    handler->free = numpy_free;
    handler->realloc = numpy_realloc;
    handler->malloc = numpy_malloc;
    handler->calloc = numpy_calloc;
    Py_RETURN_NONE;
}
