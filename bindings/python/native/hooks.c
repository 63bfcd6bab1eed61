/*
 * hooks.c: the interpreter's and numpy's allocators.
 *
 * Once hooked, they stay hooked. What was allocated before goes back to the allocator that it came
 * from.
 */
#include "native.h"

#define LIKELY(condition) __builtin_expect(condition, 1)
#define SLOW_PATH __attribute__((noinline))

#define CLEARED_MAX_BYTES 4096   /* A larger object may get fresh pages, which need no clearing. */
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
    follower.grace_bytes = grace_after_refusal();
    return NULL;
}

/* ---- With the GIL ---- */

static inline bool is_following(void)
{
    return follower.state->context_ver == follower.context_version;
}

static inline void follow(void)
{
    if (!LIKELY(is_following()) && _PyThreadState_UncheckedGet() != NULL)
        context_follow();
}

static void *retry_new(size_t size)
{
    return retry(NULL, size);
}

static inline void *allocate(size_t size)
{
    return cgm_alloc_or(retry_new, size);
}

static void *allocate_zeroed(size_t count, size_t size)
{
    if (__builtin_mul_overflow(count, size, &size))
        return NULL;

    void *object;

    if (LIKELY(size <= CLEARED_MAX_BYTES))
        object = allocate(size);
    else if ((object = cgm_alloc(size, 0, CGM_ALLOC_ZERO)) != NULL)
        return object;
    else
        object = retry_new(size);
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

/* Unlike cgm_free_or, this can take the pointers into our objects that debug hooks hand out. */
static void free_carefully(void *old_free, void *object)
{
    (is_ours(object) ? cgm_free : (cgm_free_fn *)old_free)(object);
}

SLOW_PATH static void *follow_and_allocate(size_t size)
{
    follow();
    return allocate(size);
}

static void *hooked_malloc(void *Py_UNUSED(ctx), size_t size)
{
    return LIKELY(is_following()) ? allocate(size) : follow_and_allocate(size);
}

static void *hooked_calloc(void *Py_UNUSED(ctx), size_t count, size_t size)
{
    follow();
    return allocate_zeroed(count, size);
}

SLOW_PATH static void *follow_and_resize(const PyMemAllocatorEx *old, void *object, size_t size)
{
    follow();
    return resize_any(old, object, size);
}

/* A list gets its first items by resizing NULL. */
static void *mem_realloc(void *ctx, void *object, size_t size)
{
    return object == NULL ? hooked_malloc(ctx, size) : follow_and_resize(&old_mem, object, size);
}

static void *object_realloc(void *Py_UNUSED(ctx), void *object, size_t size)
{
    return follow_and_resize(&old_object, object, size);
}

static void old_mem_free(void *object)
{
    old_mem.free(old_mem.ctx, object);
}

static void old_object_free(void *object)
{
    old_object.free(old_object.ctx, object);
}

typedef void *realloc_fn(void *ctx, void *object, size_t size);

/* With the old free as `ctx`, the interpreter calls the library directly. Debug hooks have a ctx.
 */
static void hook_domain(PyMemAllocatorDomain domain, PyMemAllocatorEx *old, realloc_fn *new_realloc,
                        cgm_free_fn *old_free)
{
    PyMem_GetAllocator(domain, old);
    PyMem_SetAllocator(
        domain, &(PyMemAllocatorEx){(void *)old_free, hooked_malloc, hooked_calloc, new_realloc,
                                    old->ctx != NULL ? free_carefully
                                                     : (void (*)(void *, void *))cgm_free_or});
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
    if (object == follower.state)
        follower.state = &no_state;
    if (is_ours(object))
        cgm_free(object);
    else
        old_raw.free(ctx, object);
}

PyObject *hook_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (old_raw.malloc != NULL)
        Py_RETURN_NONE;
    name_key = PyUnicode_InternFromString("__name__");
    if (name_key == NULL || (cgm_is_malloc() && context_hook_run() != 0))
        return NULL;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &old_raw);
    PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &(PyMemAllocatorEx){old_raw.ctx, raw_malloc, raw_calloc,
                                                             raw_realloc, raw_free});
    hook_domain(PYMEM_DOMAIN_MEM, &old_mem, mem_realloc, old_mem_free);
    hook_domain(PYMEM_DOMAIN_OBJ, &old_object, object_realloc, old_object_free);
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
