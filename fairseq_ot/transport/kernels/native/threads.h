/* Share a job's pairs among threads, while the caller's own thread also listens for Ctrl-C. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#ifdef HAS_X86_VARIANTS
#include <xmmintrin.h>
#endif

enum { MOST_THREADS = 256, ALLOWANCE = 1 << 22 };
#define SECONDS_BETWEEN_LISTENING 0.1
#define SECONDS_BEFORE_SLEEPING 2e-3

/* OpenMP's GOMP_parallel: it runs a function in every thread of the pool, the caller's too. */
typedef void (*Pool)(void (*function)(void *), void *argument, unsigned threads, unsigned flags);

typedef struct {
    const Job *job;
    const Variant *variant;
    char *memory;
    int threads;
    atomic_int helpers; /* that have come so far */
    atomic_ptrdiff_t taken, finished;
    atomic_bool stopped;

    /* Only the caller's thread writes these. */
    pthread_t caller;
    PyThreadState *python;
    double last_listened;
} Team;

typedef struct {
    Watch watch;
    Team *team;
    bool is_caller;
    unsigned int callers_mode;
} Worker;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Plans are full of denormal numbers, on which x86 is very slow: treat them as 0. */
static void flush_denormals(Worker *worker, bool flush) {
#ifdef HAS_X86_VARIANTS
    if (flush) worker->callers_mode = _mm_getcsr();
    _mm_setcsr(flush ? worker->callers_mode | 0x8040 : worker->callers_mode);
#endif
}

/* Let Python run its signal handlers. One that raises stops the whole team. */
static bool must_stop(Watch *watch) {
    Worker *worker = (Worker *)watch;
    Team *team = worker->team;
    if (worker->is_caller && !team->stopped &&
        now() > team->last_listened + SECONDS_BETWEEN_LISTENING) {
        flush_denormals(worker, false);
        PyEval_RestoreThread(team->python);
        team->stopped = PyErr_CheckSignals() != 0;
        team->python = PyEval_SaveThread();
        flush_denormals(worker, true);
        team->last_listened = now();
    }
    bool stopped = team->stopped;
    watch->allowance = stopped ? -1 : ALLOWANCE;
    return stopped;
}

static void wait_for_helpers(Worker *caller) {
    double since = now();
    while (caller->team->finished < caller->team->job->batch && !must_stop(&caller->watch)) {
        if (now() < since + SECONDS_BEFORE_SLEEPING) sched_yield();
        else nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
}

static void work(void *argument) {
    Team *team = argument;
    Worker worker = {{ALLOWANCE, must_stop}, team, pthread_equal(pthread_self(), team->caller)};
    int number = worker.is_caller ? 0 : ++team->helpers;
    if (number >= team->threads) return; /* The pool is larger than this job. */
    char *workspace = team->memory + number * team->variant->workspace_bytes(team->job);

    flush_denormals(&worker, true);
    for (idx pair; !team->stopped && (pair = team->taken++) < team->job->batch; team->finished++)
        team->variant->run_pair(team->job, pair, workspace, &worker.watch);
    if (worker.is_caller) wait_for_helpers(&worker);
    flush_denormals(&worker, false);
}

static void *start_working(void *team) {
    work(team);
    return NULL;
}

/* They live for one call. If the system refuses one, the others take its share. */
static void work_in_new_threads(Team *team) {
    pthread_t handles[MOST_THREADS];
    int started = 1;
    while (started < team->threads && !pthread_create(&handles[started], NULL, start_working, team))
        started++;
    work(team);
    while (--started) pthread_join(handles[started], NULL);
}

/* Call it with the interpreter's lock. Returns false, with an exception set, if interrupted. */
static bool share_pairs(const Job *job, const Variant *variant, int threads, Pool pool,
                        char *memory) {
    Team team = {job, variant, memory, threads, .caller = pthread_self(), .last_listened = now()};
    team.python = PyEval_SaveThread();
    /* 0 asks for the whole pool: a smaller team would make OpenMP end its other threads. */
    if (pool) pool(work, &team, 0, 0);
    else work_in_new_threads(&team);
    PyEval_RestoreThread(team.python);
    return !team.stopped;
}
