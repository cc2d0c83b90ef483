/* The Python module: reads a job and picks a variant.

   It takes addresses and links to nothing of PyTorch's, so one build serves every version of it. */

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <stdint.h>
#include <string.h>

#include "job.h"
#include "threads.h"

typedef struct {
    const char *name;
    const Variant *single, *double_;
} InstructionSet;

/* Those that this processor can run, fastest first. */
static InstructionSet usable[3];
static int usable_count;

static void find_instruction_sets(void) {
    usable_count = 0;
#ifdef HAS_X86_VARIANTS
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        usable[usable_count++] = (InstructionSet){"AVX-512", &avx512_f32, &avx512_f64};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable[usable_count++] = (InstructionSet){"AVX2", &avx2_f32, &avx2_f64};
#endif
    usable[usable_count++] = (InstructionSet){"128-bit vectors", &baseline_f32, &baseline_f64};
}

static int read_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

#define ADDRESS(field) read_address, &(field)
#define TOKENS(field) ADDRESS((field).data), &(field).pair_stride, &(field).token_stride

static int read_side(PyObject *fields, void *address) {
    Side *side = address;
    return PyArg_ParseTuple(fields, "nO&O&(O&nn)(O&nn)O&", &side->length, ADDRESS(side->mask),
                            ADDRESS(side->mass), TOKENS(side->vectors), TOKENS(side->gradient),
                            ADDRESS(side->own_weights));
}

static int read_job(PyObject *fields, void *address) {
    Job *job = address;
    return PyArg_ParseTuple(
        fields, "iinnO&O&(ipdddd)O&O&O&O&O&O&", &job->task, &job->cost, &job->batch, &job->width,
        read_side, &job->x, read_side, &job->y, &job->iterations, &job->debias, &job->step,
        &job->order_weight, &job->epsilon, &job->tolerance, ADDRESS(job->costs), ADDRESS(job->plan),
        ADDRESS(job->weights), ADDRESS(job->value), ADDRESS(job->error), ADDRESS(job->upstream));
}

static bool find_pool(void **pool) {
    PyObject *module = PyImport_ImportModule("fairseq_ot.transport.kernels.pool");
    PyObject *number = module ? PyObject_CallMethod(module, "pool_address", NULL) : NULL;
    bool found = number && read_address(number, pool);
    Py_XDECREF(number);
    Py_XDECREF(module);
    return found;
}

static PyObject *run(PyObject *module, PyObject *arguments) {
    Job job;
    int is_double, threads;
    const char *name;
    PyObject *allocate;
    if (!PyArg_ParseTuple(arguments, "O&psiO", read_job, &job, &is_double, &name, &threads,
                          &allocate))
        return NULL;
    const Variant *variant = NULL;
    for (int k = 0; k < usable_count; k++)
        if (!strcmp(name, usable[k].name))
            variant = is_double ? usable[k].double_ : usable[k].single;
    if (!variant) return PyErr_Format(PyExc_ValueError, "this processor cannot run %s", name);
    threads = threads < 1 ? 1 : threads > MOST_THREADS ? MOST_THREADS : threads;
    void *pool = NULL;
    if (threads > 1 && !find_pool(&pool)) return NULL;

    Py_ssize_t bytes = threads * variant->workspace_bytes(&job) + 63; /* with room to align */
    PyObject *memory = PyObject_CallFunction(allocate, "n", bytes);
    PyObject *number = memory ? PyObject_CallMethod(memory, "data_ptr", NULL) : NULL;
    void *start;
    bool done = number && read_address(number, &start) &&
                share_pairs(&job, variant, threads, (Pool)pool,
                            (char *)(((uintptr_t)start + 63) & ~(uintptr_t)63));
    Py_XDECREF(number);
    Py_XDECREF(memory);
    return done ? Py_BuildValue("") : NULL;
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(usable_count);
    for (int k = 0; names && k < usable_count; k++)
        PyTuple_SetItem(names, k, PyUnicode_FromString(usable[k].name));
    return names;
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS,
     "run(job, is_double, instruction_set, threads, allocate): allocate(bytes) returns a tensor."},
    {"instruction_sets", instruction_sets, METH_NOARGS, "Those usable here, fastest first."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods};

PyMODINIT_FUNC PyInit__native(void) {
    find_instruction_sets();
    return PyModule_Create(&definition);
}
