#ifndef RANKSCOPE_C_H_
#define RANKSCOPE_C_H_

/* The C99 interface, for plugins, preloaded libraries and other languages.
 *
 * No function throws, and each takes a null handle and then does nothing. Unless its comment says
 * otherwise any thread may call it, and it does not wait. A struct begins with its own size, so
 * that it can grow: start from its _INIT macro. Text is UTF-8, and is copied. */

#include <stddef.h>
#include <stdint.h>

#include "rankscope/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A number that is unknown or does not apply. */
#define RANKSCOPE_NONE (-1)
/** The peer or tag of a receive that learns it when it ends. */
#define RANKSCOPE_ANY (-2)

enum rankscope_status {
  RANKSCOPE_OK = 0,
  RANKSCOPE_FAILED = 1,
  RANKSCOPE_THREW = 2,
  RANKSCOPE_ABORTED = 3,
  RANKSCOPE_UNFINISHED = 4,
  RANKSCOPE_CANCELLED = 5
};

/* Sessions */

typedef struct rankscope_session rankscope_session;

/** Takes a share in the process's recorder, which is started from the RANKSCOPE_ variables if there
 * is none. It stops when the last session and the last C++ Recorder have let go, or at `exit`.
 * With nothing configured the share is inert. The child of a `fork` opens a session of its own. */
RANKSCOPE_API rankscope_session* rankscope_session_open(void);

/** Defaults for a recorder that the session starts. The RANKSCOPE_ variables win, and 0 is unset.
 */
typedef struct rankscope_defaults {
  size_t size;
  const char* role;
  size_t ring_bytes;
  size_t buffer_bytes;
  int32_t spooled_exit_ms; /**< For RANKSCOPE_EXIT_MS, where a spool takes what is left. */
} rankscope_defaults;
#define RANKSCOPE_DEFAULTS_INIT \
  { sizeof(rankscope_defaults), NULL, 0, 0, 0 }

RANKSCOPE_API rankscope_session* rankscope_session_open_with(const rankscope_defaults* defaults);

/** The last one waits for delivery, for at most RANKSCOPE_EXIT_MS. */
RANKSCOPE_API void rankscope_session_close(rankscope_session* session);

/** 1 while rows are recorded, else 0. */
RANKSCOPE_API int rankscope_recording(void);

/** Waits until all finished rows are delivered. 0 if the time ran out, else 1. */
RANKSCOPE_API int rankscope_flush(int32_t timeout_ms);

/** Gives the recording process its world rank, in place of what a launcher's variable said.
 * RANKSCOPE_RANK still wins. */
RANKSCOPE_API void rankscope_set_rank(int32_t rank);

/** Says in `rankscope status` why `subject` is missing or degraded. A null reason withdraws it.
 * Begin the subject with "unseen " where the process may wait for others outside any call. */
RANKSCOPE_API void rankscope_note(const char* subject, const char* reason);

/** Writes the stack of the thread with this system id, and returns its size, or 0. A line is one
 * frame, the innermost first, as `function (file:line)`. */
typedef size_t (*rankscope_stack_reader)(int32_t thread, char* text, size_t capacity);

/** For an interpreter. Heartbeats then have the stacks of threads that make no progress. The reader
 * runs on the recorder's thread while the other may be running. It must not wait, nor call this
 * library, and its code must stay loaded. Null withdraws it. */
RANKSCOPE_API void rankscope_set_stack_reader(rankscope_stack_reader reader);

/** Now, on the clock of this process's rows: monotonic, and close to Unix time. */
RANKSCOPE_API int64_t rankscope_now_ns(void);

/* Names */

/** Valid for the life of the process. 0 is the empty name. */
typedef uint32_t rankscope_name;

RANKSCOPE_API rankscope_name rankscope_name_of(const char* text);

/* Context: what a thread is working on. A row takes the context in force when it begins. */

typedef struct rankscope_context {
  size_t size;
  int64_t step;
  int32_t rank;          /**< The world rank, for a process that drives several. */
  rankscope_name origin; /**< The pass that emitted the work. */
  char op[40];           /**< Decimal digits or a UUID; anything else is no operation. */
} rankscope_context;
#define RANKSCOPE_CONTEXT_INIT \
  { sizeof(rankscope_context), RANKSCOPE_NONE, RANKSCOPE_NONE, 0, "" }

/** This thread's context. `size` must be set. */
RANKSCOPE_API void rankscope_context_get(rankscope_context* context);

/** Replaces all of this thread's context. Null clears it. */
RANKSCOPE_API void rankscope_context_set(const rankscope_context* context);

/** Replaces only its step. */
RANKSCOPE_API void rankscope_set_step(int64_t step);

/* Scopes: rows of spans.csv */

/** Its fields are private. */
typedef struct rankscope_scope {
  void* owner;
  uint64_t position;
} rankscope_scope;

RANKSCOPE_API rankscope_scope rankscope_scope_begin(rankscope_name name);

/** Once, on the thread where it began. */
RANKSCOPE_API void rankscope_scope_end(rankscope_scope scope, int32_t status);

/** A scope of this thread that is already over, inside those that the thread has open now. */
RANKSCOPE_API void rankscope_scope_add(rankscope_name name, int64_t start_ns, int64_t duration_ns,
                                       int32_t status);

/* Counters */

RANKSCOPE_API void rankscope_counter_add(rankscope_name name, uint64_t amount);
RANKSCOPE_API void rankscope_gauge_set(rankscope_name name, double value);

/* Compiles and their passes. CompileTimer in compile_timer.h has the details. */

typedef struct rankscope_compile rankscope_compile;

/** One run of a pass. Its fields are private; all zero stands for the compile itself. */
typedef struct rankscope_pass {
  uint64_t serial;
  uint64_t node;
} rankscope_pass;

enum rankscope_pass_kind {
  RANKSCOPE_PASS = 0,
  RANKSCOPE_STAGE = 1,
  RANKSCOPE_PIPELINE = 2,
  RANKSCOPE_ANALYSIS = 3
};

/** Null when there is no memory. */
RANKSCOPE_API rankscope_compile* rankscope_compile_begin(rankscope_name name);

/** Runs with the same parent, name and `place` are summed into one row. A null `parent` means the
 * innermost pass that this thread has open. */
RANKSCOPE_API rankscope_pass rankscope_pass_begin(rankscope_compile* compile, rankscope_name name,
                                                  int32_t kind, uint64_t place,
                                                  const rankscope_pass* parent);
RANKSCOPE_API void rankscope_pass_end(rankscope_compile* compile, rankscope_pass pass,
                                      int32_t status);

/** The IR's size around the run, in any unit, or RANKSCOPE_NONE. The run may have ended. */
RANKSCOPE_API void rankscope_pass_set_ir(rankscope_compile* compile, rankscope_pass pass,
                                         int64_t size_before, int64_t size_after);

/** For a compiler that learns what it is compiling only on the way. */
RANKSCOPE_API void rankscope_compile_set_name(rankscope_compile* compile, rankscope_name name);

/** Why the compile was needed, such as the guard that failed. */
RANKSCOPE_API void rankscope_compile_set_reason(rankscope_compile* compile, const char* reason);

/** `participant` is a world rank, or RANKSCOPE_NONE. `label`, which may be null, names it for
 * people. Several labels may share a rank. */
RANKSCOPE_API void rankscope_compile_set_instructions(rankscope_compile* compile,
                                                      int64_t participant, const char* label,
                                                      int64_t instructions);
RANKSCOPE_API void rankscope_compile_set_plan_hash(rankscope_compile* compile, uint64_t hash);

/** Publishes its rows, and frees it. Any status but RANKSCOPE_OK makes it `failed`. */
RANKSCOPE_API void rankscope_compile_end(rankscope_compile* compile, int32_t status);

/* Communicators */

typedef struct rankscope_comm rankscope_comm;

/** One rank's membership of a group. `id` must be the same on, and only on, the members. `rank` is
 * this member's place among the `size`. `members` is null, or holds each member's world rank.
 * When these contradict each other it warns on stderr and returns null. It locks and allocates. */
RANKSCOPE_API rankscope_comm* rankscope_comm_create(const char* label, uint64_t id, int32_t rank,
                                                    int32_t size, const int32_t* members);

/** Says that the calls now in flight were cut short: they end as `aborted`. */
RANKSCOPE_API void rankscope_comm_abort(rankscope_comm* comm);

/** Its calls may still be open. */
RANKSCOPE_API void rankscope_comm_destroy(rankscope_comm* comm);

/* Calls: rows of collectives.csv. Call in call.h has the details. */

enum rankscope_kind {
  RANKSCOPE_ALL_REDUCE = 0,
  RANKSCOPE_ALL_GATHER = 1,
  RANKSCOPE_REDUCE_SCATTER = 2,
  RANKSCOPE_ALL_TO_ALL = 3,
  RANKSCOPE_BROADCAST = 4,
  RANKSCOPE_REDUCE = 5,
  RANKSCOPE_GATHER = 6,
  RANKSCOPE_SCATTER = 7,
  RANKSCOPE_BARRIER = 8,
  RANKSCOPE_SEND = 9,
  RANKSCOPE_RECV = 10,
  RANKSCOPE_COPY = 11,
  RANKSCOPE_GROUP = 12,
  RANKSCOPE_SCAN = 13,
  RANKSCOPE_NEIGHBOR = 14,
  RANKSCOPE_SETUP = 15,
  RANKSCOPE_TEARDOWN = 16
};

/** How a thread stands to a call. */
enum rankscope_wait {
  /** It is posted, and no thread waits for it. */
  RANKSCOPE_POSTED = 0,
  /** This thread is blocked until it completes. */
  RANKSCOPE_BLOCKED = 1,
  /** This thread is blocked until one of several completes. Only a call that ends gets the time. */
  RANKSCOPE_BLOCKED_ON_ANY = 2,
  /** This thread is about to test it. A loop of such tests with no work between is a wait.
   */
  RANKSCOPE_POLLED = 3,
  /** The source cannot see waits, so `blocked_ns` stays empty. */
  RANKSCOPE_UNSEEN = 4
};

typedef struct rankscope_call rankscope_call;

typedef struct rankscope_call_start {
  size_t size;
  int32_t kind;
  int32_t wait;
  int32_t peer; /**< The other end or the root, as a rank in the communicator. */
  int32_t tag;
  int64_t bytes; /**< As nccl-tests counts them. */
  rankscope_name dtype;
} rankscope_call_start;
#define RANKSCOPE_CALL_START_INIT(kind)                                                   \
  {                                                                                       \
    sizeof(rankscope_call_start), kind, RANKSCOPE_POSTED, RANKSCOPE_NONE, RANKSCOPE_NONE, \
        RANKSCOPE_NONE, 0                                                                 \
  }

/** What is RANKSCOPE_NONE here stays as it began, or is measured. */
typedef struct rankscope_call_result {
  size_t size;
  int32_t status;
  int32_t peer;
  int32_t tag;
  rankscope_name dtype; /**< 0 keeps it. */
  int64_t bytes;
  int64_t end_ns;     /**< For a source that hears of the end late. */
  int64_t blocked_ns; /**< For a source that measures waits itself. */
} rankscope_call_result;
#define RANKSCOPE_CALL_RESULT_INIT                                                  \
  {                                                                                 \
    sizeof(rankscope_call_result), RANKSCOPE_OK, RANKSCOPE_NONE, RANKSCOPE_NONE, 0, \
        RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE                              \
  }

/** Numbers a call, and shows it in heartbeats until it ends. It may move between threads, but only
 * one may use it at a time. Null when too many are open, which is counted as a dropped row. */
RANKSCOPE_API rankscope_call* rankscope_call_begin(rankscope_comm* comm,
                                                   const rankscope_call_start* start);

/** Says how this thread stands to each of these calls from now on. */
RANKSCOPE_API void rankscope_calls_wait(rankscope_call* const* calls, size_t count, int32_t wait);

/** Records its row, and frees it. A null result means RANKSCOPE_OK. */
RANKSCOPE_API void rankscope_call_end(rankscope_call* call, const rankscope_call_result* result);

/** Frees a call that turned out not to happen. It leaves no row, and gives its number back. */
RANKSCOPE_API void rankscope_call_discard(rankscope_call* call);

typedef struct rankscope_finished_call {
  size_t size;
  int32_t kind;
  int32_t status;
  int32_t peer;
  int32_t tag;
  int64_t seq; /**< From 1. RANKSCOPE_NONE takes the communicator's next number. */
  int64_t bytes;
  int64_t enqueue_ns; /**< Points in time are on the clock of rankscope_now_ns. */
  int64_t start_ns;
  int64_t duration_ns;
  int64_t blocked_ns;
  rankscope_name dtype;
  rankscope_name timer; /**< 0 is "host". */
  rankscope_name device;
} rankscope_finished_call;
#define RANKSCOPE_FINISHED_CALL_INIT(kind)                                               \
  {                                                                                      \
    sizeof(rankscope_finished_call), kind, RANKSCOPE_OK, RANKSCOPE_NONE, RANKSCOPE_NONE, \
        RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE,  \
        RANKSCOPE_NONE, 0, 0, 0                                                          \
  }

/** Hands in a call with the source's own number and times, under this thread's context. */
RANKSCOPE_API void rankscope_call_add(rankscope_comm* comm, const rankscope_finished_call* call);

/* Watchers: sources that keep track of open calls themselves, and number them, as the NCCL plugin
 * does. Only one thread at a time may use a communicator with these functions. */

typedef struct rankscope_listing rankscope_listing;

typedef struct rankscope_watcher {
  size_t size;
  /** Before each heartbeat, on the library's thread. It must not wait for what can be stuck. */
  void (*list)(rankscope_listing* listing);
  /** Add the calls that have ended, by `deadline_ns`. */
  void (*flush)(int64_t deadline_ns);
  /** The recorder stops: add the calls that are left. Another recorder may follow. */
  void (*stop)(void);
} rankscope_watcher;

/** A process has one watcher, and the child of a `fork` none. 0 if it has another. The struct and
 * its code must stay for ever. */
RANKSCOPE_API int rankscope_watcher_set(const rankscope_watcher* watcher);

/** What is RANKSCOPE_NONE or null here stays empty. */
typedef struct rankscope_watched_call {
  size_t size;
  const rankscope_context* context;
  int32_t kind;
  int32_t status;
  int32_t peer;
  int32_t thread; /**< These three are for an open call, as in pending.csv. */
  int32_t started;
  int32_t blocked;
  int64_t progress_ns; /**< And so are these two. */
  int64_t order;
  int64_t seq;
  int64_t group;
  int64_t bytes;
  int64_t stream;
  int64_t enqueue_ns;
  int64_t start_ns;
  int64_t duration_ns;
  const char* dtype;
  const char* timer;
  const char* device;
  const char* algorithm;
  const char* protocol;
} rankscope_watched_call;
#define RANKSCOPE_WATCHED_CALL_INIT(kind)                                                       \
  {                                                                                             \
    sizeof(rankscope_watched_call), NULL, kind, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, \
        RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE,         \
        RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE, RANKSCOPE_NONE,         \
        RANKSCOPE_NONE, NULL, NULL, NULL, NULL, NULL                                            \
  }

/** Only inside `list`: shows the call as open. */
RANKSCOPE_API void rankscope_watched_call_list(rankscope_listing* listing, rankscope_comm* comm,
                                               const rankscope_watched_call* call);

/** Records the call's row. */
RANKSCOPE_API void rankscope_watched_call_add(rankscope_comm* comm,
                                              const rankscope_watched_call* call);

/** 0 while a few dozen more rows from this thread would be dropped. A watcher's own thread can wait
 * for that to pass, and so lose nothing in a burst. */
RANKSCOPE_API int rankscope_watcher_has_room(void);

/** Counts calls for which the watcher had no room as dropped rows. */
RANKSCOPE_API void rankscope_watched_calls_dropped(uint64_t count);

/** The numbers of the last collectives that were enqueued and that finished, or RANKSCOPE_NONE. */
RANKSCOPE_API void rankscope_comm_set_progress(rankscope_comm* comm, int64_t enqueued_seq,
                                               int64_t finished_seq);

/** For what a watcher learns only later: the label, the members, or just this member's world rank.
 * Null and RANKSCOPE_NONE change nothing. It locks and allocates. */
RANKSCOPE_API void rankscope_comm_rename(rankscope_comm* comm, const char* label,
                                         const int32_t* members, int32_t world_rank);

/** A row of links.csv. */
typedef struct rankscope_link {
  size_t size;
  int32_t peer;
  int32_t one_in;
  int64_t start_ns;
  int64_t duration_ns;
  int64_t steps;
  int64_t bytes;
  int64_t busy_ns;
} rankscope_link;
#define RANKSCOPE_LINK_INIT \
  { sizeof(rankscope_link), RANKSCOPE_NONE, 1, RANKSCOPE_NONE, RANKSCOPE_NONE, 0, 0, 0 }

RANKSCOPE_API void rankscope_link_add(rankscope_comm* comm, const rankscope_link* link);

#ifdef __cplusplus
}
#endif

#endif /* RANKSCOPE_C_H_ */
