/*
 * hooks.c: the interpreter's and numpy's allocators.
 *
 * Once hooked, they stay hooked. What was allocated before goes back to the allocator that it came
 * from.
 */
#include "native.h"

#define CLEARED_MAX_BYTES 4096   /* A larger object may get fresh pages, which need no clearing. */
#define SCHEDULER_MAX_BYTES 1024 /* Above a handle, a future and a block of the ready queue. */

static PyMemAllocatorEx old_raw;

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
 * overdraft, so that there is some left if it catches the error and fills the budget again. An
 * overdraft with no bound is not a budget's, and would let each refusal add to the last.
 */
static uint64_t grace_after_refusal(void)
{
    cgm_group refuser;
    uint64_t overdraft = CGM_UNLIMITED;

    cgm_last_refusal(&refuser);
    cgm_get(refuser, CGM_OVERDRAFT, &overdraft);
    errno = ENOMEM;
    return overdraft != CGM_UNLIMITED ? overdraft / 2 : 0;
}

static void *retry(void *object, size_t size)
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
    follower.grace_bytes = grace_after_refusal();
    return NULL;
}

/* ---- With the GIL ---- */

static void follow(void)
{
    if (follower.state->context_ver != follower.context_version &&
        _PyThreadState_UncheckedGet() != NULL)
        context_follow();
}

static void *allocate(size_t size)
{
    void *object = cgm_alloc(size, 0, 0);

    return object != NULL ? object : retry(NULL, size);
}

static void *allocate_zeroed(size_t count, size_t size)
{
    if (__builtin_mul_overflow(count, size, &size))
        return NULL;

    void *object = cgm_alloc(size, 0, CGM_ALLOC_ZERO);

    if (object != NULL)
        return object;
    object = retry(NULL, size);
    return object != NULL ? memset(object, 0, size) : NULL;
}

static void *resize(void *object, size_t size)
{
    void *resized = cgm_resize(object, size, 0);

    return resized != NULL ? resized : retry(object, size);
}

static bool is_ours(const void *object)
{
    return object == NULL || cgm_usable_size(object) != 0;
}

/* The old allocator does not tell an object's size, so it first makes it the size that we copy. */
static void *resize_any(const PyMemAllocatorEx *old, void *object, size_t size)
{
    if (is_ours(object))
        return resize(object, size);
    if (follower.group == 0)
        return old->realloc(old->ctx, object, size);

    void *ours = allocate(size);

    if (ours == NULL)
        return NULL;

    /* The old allocator may itself end in ours, and the budget should not pay twice. */
    cgm_scope scope = cgm_enter(follower.outside);

    object = old->realloc(old->ctx, object, size);
    cgm_leave(scope);
    if (object == NULL) {
        cgm_free(ours);
        return NULL;
    }
    memcpy(ours, object, size);
    old->free(old->ctx, object);
    return ours;
}

/* One of the interpreter's two allocators for objects. Its hooks get this as their `ctx`. */
struct domain {
    cgm_fallback fallback;
    PyMemAllocatorEx old;
};

static void *slow_malloc(const cgm_fallback *Py_UNUSED(domain), size_t size)
{
    follow();

    void *object = allocate(size);

    context_begin_short_cuts();
    return object;
}

static void slow_free(const cgm_fallback *domain, void *object)
{
    const PyMemAllocatorEx *old = &((const struct domain *)domain)->old;

    if (is_ours(object))
        cgm_free(object);
    else
        old->free(old->ctx, object);
}

/* A list of known length gets its items here. */
static void *hooked_calloc(void *domain, size_t count, size_t size)
{
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > CLEARED_MAX_BYTES) {
        follow();
        return allocate_zeroed(count, size);
    }

    void *object = cgm_quick_alloc(domain, bytes);

    return object != NULL ? memset(object, 0, bytes) : NULL;
}

/* Any other list gets its first ones by resizing NULL. */
static void *hooked_realloc(void *domain, void *object, size_t size)
{
    if (object == NULL)
        return cgm_quick_alloc(domain, size);
    follow();
    return resize_any(&((struct domain *)domain)->old, object, size);
}

typedef void *malloc_fn(void *ctx, size_t size);
typedef void *realloc_fn(void *ctx, void *object, size_t size);
typedef void free_fn(void *ctx, void *object);

/* Debug hooks, which have a ctx, hand out pointers into our objects. Those need the slow way. */
static void hook_domain(PyMemAllocatorDomain name, struct domain *domain)
{
    domain->fallback = (cgm_fallback){slow_malloc, slow_free};
    PyMem_GetAllocator(name, &domain->old);
    PyMem_SetAllocator(
        name,
        &(PyMemAllocatorEx){domain, (malloc_fn *)cgm_quick_alloc, hooked_calloc, hooked_realloc,
                            (free_fn *)(domain->old.ctx != NULL ? slow_free : cgm_quick_free)});
}

/*
 * ---- With or without the GIL ----
 *
 * Outside a budget, these leave the old allocator in charge. They keep its `ctx`, because another
 * thread may call either one while they are being put in.
 */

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

static void *raw_realloc(void *Py_UNUSED(ctx), void *object, size_t size)
{
    is_in_budget();
    return resize_any(&old_raw, object, size);
}

static void raw_free(void *ctx, void *object)
{
    /* A C library's thread gets a new state for each call into Python. */
    if (object == follower.state) {
        follower.state = &no_state;
        cgm_quick_begin(NULL);
    }
    if (is_ours(object))
        cgm_free(object);
    else
        old_raw.free(ctx, object);
}

PyObject *hook_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    static struct domain mem, object;

    if (old_raw.malloc != NULL)
        Py_RETURN_NONE;
    name_key = PyUnicode_InternFromString("__name__");
    if (name_key == NULL || (cgm_is_malloc() && context_hook_run() != 0))
        return NULL;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &old_raw);
    PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &(PyMemAllocatorEx){old_raw.ctx, raw_malloc, raw_calloc,
                                                             raw_realloc, raw_free});
    hook_domain(PYMEM_DOMAIN_MEM, &mem);
    hook_domain(PYMEM_DOMAIN_OBJ, &object);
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
static void old_numpy_free(void *ctx, void *object)
{
    old_numpy.free(ctx, object, PY_SSIZE_T_MAX);
}

static void *numpy_realloc(void *ctx, void *object, size_t size)
{
    const PyMemAllocatorEx old = {.ctx = ctx, .realloc = old_numpy.realloc, .free = old_numpy_free};

    is_in_budget();
    return resize_any(&old, object, size);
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
