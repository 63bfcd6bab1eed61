/* context.c: keeps each thread in the group that its context names. */
#include "native.h"

const PyThreadState no_state = {.context_ver = UINT64_MAX};
THREAD_LOCAL struct follower follower = {.state = &no_state};
PyObject *budget_variable;

struct budget *context_budget(void)
{
    PyObject *value = NULL;

    if (PyInterpreterState_Get() == PyInterpreterState_Main())
        PyContextVar_Get(budget_variable, NULL, &value);
    Py_XDECREF(value); /* The context keeps it alive. */

    struct budget *budget = (struct budget *)value;

    while (budget != NULL && !budget->is_open)
        budget = budget->outer;
    return budget;
}

void context_begin_short_cuts(void)
{
    cgm_quick_begin(follower.state != &no_state ? &follower.state->context_ver : NULL);
}

static void move_to(cgm_group group)
{
    int saved_errno = errno;

    if (follower.group == 0)
        follower.outside = cgm_self();
    if (cgm_switch(group != 0 ? group : follower.outside) != 0)
        cgm_switch(cgm_home());
    follower.group = group;
    follower.grace_bytes = 0;
    errno = saved_errno;
}

void context_follow(void)
{
    const struct budget *budget = context_budget();
    cgm_group group = budget != NULL ? budget->group : 0;
    const PyThreadState *state = PyThreadState_Get();

    /* Another thread might delete a subinterpreter's state, and we would not hear of it. */
    follower.state = state->interp == PyInterpreterState_Main() ? state : &no_state;
    follower.context_version = state->context_ver;
    if (group != follower.group)
        move_to(group);
    context_begin_short_cuts();
}

static int set_budget(struct budget *budget)
{
    PyObject *token = PyContextVar_Set(budget_variable, &budget->base);

    Py_XDECREF(token);
    return token != NULL ? 0 : -1;
}

PyObject *context_call(PyObject *context, struct budget *budget, PyObject *const *arguments,
                       Py_ssize_t count, PyObject *keywords)
{
    PyObject *result = NULL;

    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "run() missing 1 required positional argument");
    if (PyContext_Enter(context) != 0)
        return NULL;
    if (budget == NULL || set_budget(budget) == 0) {
        context_follow();
        result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, keywords);
    }
    if (PyContext_Exit(context) != 0)
        Py_CLEAR(result);
    context_follow();
    return result;
}

static PyObject *run(PyObject *context, PyObject *const *arguments, Py_ssize_t count,
                     PyObject *keywords)
{
    return context_call(context, NULL, arguments, count, keywords);
}

int context_hook_run(void)
{
    static PyMethodDef definition = {"run", (PyCFunction)(void (*)(void))run,
                                     METH_FASTCALL | METH_KEYWORDS,
                                     "Call a function in this context."};
    PyObject *method = PyDescr_NewMethod(&PyContext_Type, &definition);

    if (method == NULL)
        return -1;
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *methods = PyType_GetDict(&PyContext_Type);
#else
    PyObject *methods = Py_NewRef(PyContext_Type.tp_dict);
#endif
    int status = PyDict_SetItemString(methods, "run", method);

    PyType_Modified(&PyContext_Type);
    Py_DECREF(methods);
    Py_DECREF(method);
    return status;
}
