// Runs a plan's steps on a pool of threads, with no return to Python between them.
//
// Each thread has a contiguous share of a step's tasks, so that it tends to read what it wrote in
// the step before, and then helps with the others' shares. No step waits for a thread that holds
// no task, so a sleeping or descheduled worker costs only its help.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

typedef void (*Task)(const void *arguments, const Frame *frame, Index task);
typedef struct {
  Task task;
  const void *arguments;
  Index tasks;
} Step;

enum { MOST_THREADS = 256, SPINS_PER_YIELD = 128, IDLE_NANOSECONDS = 300000 };
enum { MOVE_NANOSECONDS = 5000000 };

static struct {
  struct {
    _Alignas(128) _Atomic Index left;
    Index end;
  } shares[MOST_THREADS];
  _Alignas(128) _Atomic Index unfinished;
  // Only a thread that holds a task reads these, and they stay put until it is done.
  _Alignas(128) const Step *step;
  const uintptr_t *slots;
  char *scratch;
  Index scratch_size;
  _Atomic int threads, sleepers, in_use, callers_core;
  pthread_mutex_t lock;
  pthread_cond_t wake;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

// Denormal numbers are a hundred times slower on some processors, so kernels flush them to zero.
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
INLINE uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
INLINE void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
INLINE void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
INLINE uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
INLINE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
INLINE void relax(void) { __asm__ volatile("yield"); }
#else
enum { FLUSH_DENORMALS = 0 };
INLINE uint64_t float_mode(void) { return 0; }
INLINE void set_float_mode(uint64_t mode) { (void)mode; }
INLINE void relax(void) {}
#endif

static void work(int thread) {
  const int threads = pool.threads;
  Index done = 0;
  for (int turn = 0; turn < threads; turn++) {
    const int share = (thread + turn) % threads;
    Index left = pool.shares[share].left;
    while (left > 0) {
      if (!atomic_compare_exchange_weak(&pool.shares[share].left, &left, left - 1)) continue;
      const Frame frame = {pool.slots, pool.scratch + thread * pool.scratch_size, 0};
      pool.step->task(pool.step->arguments, &frame, pool.shares[share].end - left);
      done++;
      left = pool.shares[share].left;
    }
  }
  if (done) pool.unfinished -= done;
}

static Index nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#ifdef __linux__
static int own_core(void) { return sched_getcpu(); }

// Linux often wakes a worker on the caller's core, and may take a second to move it.
static void leave_callers_core(Index *tried_at) {
  cpu_set_t allowed, others;
  const int core = own_core();
  if (core < 0 || core != pool.callers_core || nanoseconds() - *tried_at < MOVE_NANOSECONDS) return;
  *tried_at = nanoseconds();
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
  others = allowed;
  CPU_CLR(core, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int own_core(void) { return -1; }
static void leave_callers_core(Index *tried_at) { (void)tried_at; }
#endif

// Spins while a plan runs and briefly after it, since the next call often follows. Then sleeps.
static void wait_for_work(int thread) {
  Index busy_at = 0;
  for (unsigned spins = 1; pool.shares[thread].left <= 0; spins++) {
    relax();
    if (spins % SPINS_PER_YIELD) continue;
    sched_yield();
    if (pool.in_use || !busy_at) busy_at = nanoseconds();
    if (nanoseconds() - busy_at < IDLE_NANOSECONDS) continue;
    pthread_mutex_lock(&pool.lock);
    pool.sleepers++;
    if (pool.shares[thread].left <= 0) pthread_cond_wait(&pool.wake, &pool.lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.lock);
    busy_at = 0;
  }
}

static void *worker(void *number) {
  set_float_mode(float_mode() | FLUSH_DENORMALS);
  for (Index tried_at = 0;;) {
    wait_for_work((int)(intptr_t)number);
    leave_callers_core(&tried_at);
    work((int)(intptr_t)number);
  }
  return NULL;
}

// A forked child has none of the workers, and starts its own when it first needs them.
static void forget_workers(void) {
  memset(&pool, 0, sizeof pool);
  pthread_mutex_init(&pool.lock, NULL);
  pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

static void start_workers(int threads) {
  sigset_t all, before;  // Signals belong to Python's own threads.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t handle;
  intptr_t started = 1;
  while (started < min(threads, MOST_THREADS) &&
         !pthread_create(&handle, NULL, worker, (void *)started))
    started++;
  pool.threads = started;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_in_parallel(const Step *step) {
  const int threads = pool.threads;
  pool.callers_core = own_core();
  pool.step = step;
  pool.unfinished = step->tasks;
  for (int thread = threads - 1; thread >= 0; thread--) {
    const Index end = pool.shares[thread].end = step->tasks * (thread + 1) / threads;
    pool.shares[thread].left = end - step->tasks * thread / threads;
  }
  if (pool.sleepers) {
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
  }
  work(0);
  for (unsigned spins = 1; pool.unfinished; spins++)
    spins % SPINS_PER_YIELD ? relax() : (void)sched_yield();
}

typedef struct {
  const Step *steps;
  Index count;
  const void *constants;
  Index arrays, data_offset;  // How many a call has, and where a NumPy array keeps its address.
  Index arena_size, scratch_size, threads;  // `threads` is the same in every plan.
} Plan;

typedef struct {
  const Plan *plan;
  char *memory;  // For the arena, then each thread's scratch, then the slots.
  Index *clock;  // If given, it gets the time at the start and after each step.
  const char *arrays[];
} Call;

// While one caller has the pool, others run their plans by themselves, with the same results.
void run_plan(const Call *call) {
  const Plan *plan = call->plan;
  char *scratch = call->memory + plan->arena_size;
  uintptr_t *slots = (uintptr_t *)(scratch + plan->threads * plan->scratch_size);
  slots[0] = 0, slots[1] = (uintptr_t)plan->constants, slots[2] = (uintptr_t)call->memory;
  for (Index i = 0; i < plan->arrays; i++)
    slots[3 + i] = *(const uintptr_t *)(call->arrays[i] + plan->data_offset);

  const uint64_t mode = float_mode();
  set_float_mode(mode | FLUSH_DENORMALS);
  const Frame frame = {slots, scratch, 0};
  int has_pool = 0;
  if (call->clock) call->clock[0] = nanoseconds();
  for (Index i = 0; i < plan->count; i++) {
    const Step *step = plan->steps + i;
    if (step->tasks > 1 && plan->threads > 1 && !has_pool && !atomic_exchange(&pool.in_use, 1)) {
      has_pool = 1;
      if (!pool.threads) start_workers(plan->threads);
      pool.slots = slots;
      pool.scratch = scratch;
      pool.scratch_size = plan->scratch_size;
    }
    if (step->tasks > 1 && has_pool) run_in_parallel(step);
    else
      for (Index task = 0; task < step->tasks; task++) step->task(step->arguments, &frame, task);
    if (call->clock) call->clock[i + 1] = nanoseconds();
  }
  if (has_pool) pool.in_use = 0;
  set_float_mode(mode);
}
