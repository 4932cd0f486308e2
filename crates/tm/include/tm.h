/*
 * PBS's task manager (TM) interface, as Drover provides it. Build with
 *
 *     cc $(pbs-config --cflags) program.c $(pbs-config --libs)
 *
 * Every call returns TM_SUCCESS or an error. A call whose last argument is an event has its outcome
 * reported by tm_poll, which is also when its results are written: their memory must last until then.
 */
#ifndef DROVER_TM_H
#define DROVER_TM_H

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int tm_host_id;
typedef int tm_node_id; /* A line of $PBS_NODEFILE, counted from 0. */
typedef int tm_event_t;
typedef unsigned int tm_task_id;

#define TM_ERROR_NODE ((tm_node_id) -1)
#define TM_NULL_EVENT ((tm_event_t) 0)
#define TM_ERROR_EVENT ((tm_event_t) -1)
#define TM_NULL_TASK ((tm_task_id) 0)

#define TM_SUCCESS 0
#define TM_ESYSTEM 17000
#define TM_ENOEVENT 17001
#define TM_ENOTCONNECTED 17002
#define TM_EUNKNOWNCMD 17003
#define TM_ENOTIMPLEMENTED 17004
#define TM_EBADENVIRONMENT 17005
#define TM_ENOTFOUND 17006
#define TM_BADINIT 17007
#define TM_ESESSION 17008
#define TM_EUSER 17009
#define TM_EOWNER 17010
#define TM_ENOPROC 17011
#define TM_EHOOK 17012

struct tm_roots {
    tm_task_id tm_me;
    tm_task_id tm_parent; /* TM_NULL_TASK for the job's script. */
    int tm_nnodes;
    int tm_ntasks;           /* Always 0. */
    int tm_taskpoolid;       /* Always -1. */
    tm_task_id *tm_tasklist; /* Always null. */
};

/* `info` is not used. */
int tm_init(void *info, struct tm_roots *roots);

/* Forgets the events that were not polled. Tasks run on, and tm_init may be called again. */
int tm_finalize(void);

/* The caller frees `*list`. */
int tm_nodeinfo(tm_node_id **list, int *nnodes);

/*
 * Reports the next event and its error, or TM_NULL_EVENT if there is none yet and either `wait` is 0
 * or a signal handler has run. `poll_event` must be TM_NULL_EVENT.
 */
int tm_poll(tm_event_t poll_event, tm_event_t *result_event, int wait, int *tm_errno);

/* `argv` needs no terminator. `envp` is null or ends with a null, and adds to the job's variables. */
int tm_spawn(int argc, char *argv[], char *envp[], tm_node_id where, tm_task_id *tid,
             tm_event_t *event);

/* Signals every process of the task. */
int tm_kill(tm_task_id tid, int sig, tm_event_t *event);

/* The event comes when the task has ended. `*obitval` is its exit code, or 256 plus the signal. */
int tm_obit(tm_task_id tid, int *obitval, tm_event_t *event);

/* `*ntasks` counts all that run on `node`, even if `list` has room for fewer. */
int tm_taskinfo(tm_node_id node, tm_task_id *list, int size, int *ntasks, tm_event_t *event);

int tm_atnode(tm_task_id tid, tm_node_id *node);

/* The text ends with a NUL unless it fills all `len` bytes. */
int tm_rescinfo(tm_node_id node, char *resource, int len, tm_event_t *event);

int tm_publish(char *name, void *info, int nbytes, tm_event_t *event);

/* `*amount` is the size of what was published, even if that is more than `len`. */
int tm_subscribe(tm_task_id tid, char *name, void *info, int len, int *amount, tm_event_t *event);

/*
 * Makes a process of this machine a task of the job, with no need for tm_init. `jobid` and `tid` may
 * be null. `cookie` and `port` are not used: the kernel says who the caller is.
 */
int tm_attach(char *jobid, char *cookie, pid_t pid, tm_task_id *tid, char *host, int port);

/* As in PBS, these give TM_ENOTIMPLEMENTED. */
typedef struct tm_whattodo {
    int tm_todo;
    tm_task_id tm_what;
    tm_node_id tm_where;
} tm_whattodo_t;

int tm_notify(int tm_signal);
int tm_alloc(char *resources, tm_event_t *event);
int tm_dealloc(tm_node_id node, tm_event_t *event);
int tm_create_event(tm_event_t *event);
int tm_destroy_event(tm_event_t *event);
int tm_register(tm_whattodo_t *what, tm_event_t *event);

#ifdef __cplusplus
}
#endif

#endif
