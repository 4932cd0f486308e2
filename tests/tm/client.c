/* Exercises the TM library. The first argument picks a scenario, which prints "ok" if all is well.
 * Those that run in a job expect two slots on n1 and two on n2. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <tm.h>
#include <unistd.h>

#define EXPECT(wanted, found) expect(wanted, found, #found, __LINE__)
#define CHECK(condition) EXPECT(1, !!(condition))
#define OK(call) EXPECT(TM_SUCCESS, call)
/* The call succeeds, and the next event is its own, with this error. */
#define EVENT(error, call) (OK(call), EXPECT(error, outcome()))

enum { NO_TASK = 999999, THREADS = 4, TASKS_EACH = 5 };

static struct tm_roots roots;
static tm_event_t event;
static char *self;

static void expect(long wanted, long found, const char *what, int line)
{
	if (wanted != found) {
		printf("line %d: %s is %ld, not %ld\n", line, what, found, wanted);
		exit(1);
	}
}

static int outcome(void)
{
	tm_event_t polled;
	int error;

	OK(tm_poll(TM_NULL_EVENT, &polled, 1, &error));
	EXPECT(event, polled);
	return error;
}

static tm_task_id shell(tm_node_id node, char *line, char **variables)
{
	char *words[] = {"sh", "-c", line, "no terminator follows", (char *)1};
	tm_task_id task;

	EVENT(0, tm_spawn(3, words, variables, node, &task, &event));
	return task;
}

static int obituary(tm_task_id task)
{
	int status = -1;

	EVENT(0, tm_obit(task, &status, &event));
	return status;
}

static void await_file(const char *name)
{
	while (access(name, F_OK))
		usleep(10000);
}

static void before_init(void)
{
	char *words[] = {"true"}, text[8];
	tm_node_id *nodes;
	tm_task_id task;
	int number;

	EXPECT(TM_BADINIT, tm_nodeinfo(&nodes, &number));
	EXPECT(TM_BADINIT, tm_poll(TM_NULL_EVENT, &event, 0, &number));
	EXPECT(TM_BADINIT, tm_spawn(1, words, NULL, 0, &task, &event));
	EXPECT(TM_BADINIT, tm_kill(1, SIGTERM, &event));
	EXPECT(TM_BADINIT, tm_obit(1, &number, &event));
	EXPECT(TM_BADINIT, tm_taskinfo(0, &task, 1, &number, &event));
	EXPECT(TM_BADINIT, tm_atnode(1, &number));
	EXPECT(TM_BADINIT, tm_rescinfo(0, text, sizeof text, &event));
	EXPECT(TM_BADINIT, tm_publish("name", text, 1, &event));
	EXPECT(TM_BADINIT, tm_subscribe(1, "name", text, sizeof text, &number, &event));
	EXPECT(TM_BADINIT, tm_notify(SIGUSR1));
	EXPECT(TM_BADINIT, tm_finalize());
}

static void outside(void)
{
	before_init();
	EXPECT(TM_EBADENVIRONMENT, tm_init(NULL, &roots));
	EXPECT(TM_ENOTFOUND, tm_attach(NULL, NULL, getpid(), NULL, NULL, 0));
	setenv("PBS_JOBID", "nonsense", 1);
	EXPECT(TM_EBADENVIRONMENT, tm_init(NULL, &roots));
	setenv("PBS_JOBID", "999.drover", 1);
	EXPECT(TM_ENOTFOUND, tm_init(NULL, &roots));
	setenv("DROVER_SOCKET", "./missing.sock", 1);
	EXPECT(TM_ENOTCONNECTED, tm_init(NULL, &roots));
	before_init();
}

static void errors(void)
{
	char *words[] = {"true"}, *missing[] = {"/no/such/program"}, *empty[] = {""}, text[8];
	char *large = calloc(1, (1 << 20) + 1);
	tm_task_id task = 1;
	tm_node_id *nodes;
	int number;

	EXPECT(TM_EBADENVIRONMENT, tm_init(NULL, NULL));
	OK(tm_init(NULL, &roots));
	EXPECT(TM_BADINIT, tm_init(NULL, &roots));
	EXPECT(TM_EBADENVIRONMENT, tm_nodeinfo(NULL, &number));
	EXPECT(TM_EBADENVIRONMENT, tm_nodeinfo(&nodes, NULL));
	EXPECT(TM_ENOTFOUND, tm_poll(TM_NULL_EVENT, &event, 1, &number));
	EXPECT(TM_ERROR_EVENT, event);
	EXPECT(TM_ENOTIMPLEMENTED, tm_poll(1, &event, 0, &number));
	EXPECT(TM_EBADENVIRONMENT, tm_poll(TM_NULL_EVENT, NULL, 0, &number));
	EXPECT(TM_EBADENVIRONMENT, tm_poll(TM_NULL_EVENT, &event, 0, NULL));
	EXPECT(TM_ENOTFOUND, tm_spawn(-1, words, NULL, 0, &task, &event));
	EXPECT(TM_ENOTFOUND, tm_spawn(1, NULL, NULL, 0, &task, &event));
	EXPECT(TM_ENOTFOUND, tm_spawn(1, empty, NULL, 0, &task, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_spawn(1, words, NULL, 0, NULL, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_spawn(1, words, NULL, 0, &task, NULL));
	EVENT(TM_ENOTFOUND, tm_spawn(1, words, NULL, 4, &task, &event));
	EXPECT(TM_NULL_TASK, task);
	EVENT(TM_ENOTFOUND, tm_spawn(1, words, NULL, -1, &task, &event));
	EVENT(0, tm_spawn(1, missing, NULL, 2, &task, &event));
	number = obituary(task);
	CHECK(number > 0 && number < 256);
	EXPECT(TM_ENOTFOUND, tm_kill(NO_TASK, SIGTERM, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_kill(roots.tm_me, -1, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_kill(roots.tm_me, 200, &event));
	EXPECT(TM_ENOTFOUND, tm_obit(NO_TASK, &number, &event));
	EXPECT(TM_ENOTFOUND, tm_obit(TM_NULL_TASK, &number, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_obit(task, NULL, &event));
	EXPECT(TM_ENOTFOUND, tm_atnode(NO_TASK, &number));
	EXPECT(TM_ERROR_NODE, number);
	EXPECT(TM_EBADENVIRONMENT, tm_taskinfo(0, NULL, 1, &number, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_taskinfo(0, &task, 0, &number, &event));
	EVENT(TM_ENOTFOUND, tm_taskinfo(4, &task, 1, &number, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_rescinfo(0, text, -1, &event));
	EVENT(TM_ENOTFOUND, tm_rescinfo(4, text, sizeof text, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_publish(NULL, text, 1, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_publish("name", NULL, 1, &event));
	EXPECT(TM_EBADENVIRONMENT, tm_publish("name", large, (1 << 20) + 1, &event));
	for (char name[] = "a"; *name <= 'q'; ++*name)
		EVENT(*name < 'q' ? 0 : TM_EBADENVIRONMENT, tm_publish(name, large, 1 << 20, &event));
	EXPECT(TM_ENOTFOUND, tm_subscribe(NO_TASK, "name", text, sizeof text, &number, &event));
	EVENT(TM_ENOTFOUND, tm_subscribe(roots.tm_me, "name", text, sizeof text, &number, &event));
	EXPECT(TM_ENOTIMPLEMENTED, tm_notify(SIGUSR1));
	EXPECT(TM_ENOTIMPLEMENTED, tm_alloc("nodes=1", &event));
	EXPECT(TM_ENOTIMPLEMENTED, tm_dealloc(1, &event));
	EXPECT(TM_ENOTIMPLEMENTED, tm_create_event(&event));
	EXPECT(TM_ENOTIMPLEMENTED, tm_destroy_event(&event));
	EXPECT(TM_ENOTIMPLEMENTED, tm_register(NULL, &event));
	OK(tm_finalize());
	before_init();
}

/* Runs as a task of `calls`, connected at the same time. */
static void child(void)
{
	char text[8];
	int number;

	OK(tm_init(NULL, &roots));
	EXPECT(atoi(getenv("PBS_TASKNUM")), roots.tm_me);
	OK(tm_atnode(roots.tm_me, &number));
	EXPECT(3, number);
	EVENT(0, tm_subscribe(roots.tm_parent, "question", text, sizeof text, &number, &event));
	CHECK(number == 3 && !memcmp(text, "a\0b", 3));
	EVENT(0, tm_publish("answer", "forty-two", 9, &event));
	exit(obituary(shell(0, "exit 42", NULL)));
}

static void calls(void)
{
	char *words[] = {self, "child"}, *variables[] = {"GIVEN=a b", NULL}, text[256] = "";
	tm_task_id task, other, list[3] = {7, 7, 7};
	tm_node_id *nodes;
	tm_event_t polled, death;
	int number, status = -1;

	before_init();
	OK(tm_init(NULL, &roots));
	CHECK(roots.tm_me != TM_NULL_TASK && roots.tm_parent == TM_NULL_TASK && roots.tm_nnodes == 4);
	CHECK(roots.tm_ntasks == 0 && roots.tm_taskpoolid == -1 && !roots.tm_tasklist);
	OK(tm_nodeinfo(&nodes, &number));
	CHECK(number == 4 && nodes[0] == 0 && nodes[3] == 3);
	free(nodes);

	task = shell(2, "echo $SLURMD_NODENAME $PBS_NODENUM $PBS_VNODENUM $GIVEN $OF_JOB; echo oops >&2; exit 3", variables);
	EXPECT(3, obituary(task));
	EXPECT(3, obituary(task));
	EVENT(0, tm_kill(task, SIGTERM, &event));
	OK(tm_atnode(task, &number));
	EXPECT(2, number);

	task = shell(1, "sleep 600", NULL);
	other = shell(1, "sleep 600", NULL);
	EVENT(0, tm_taskinfo(1, list, 1, &number, &event));
	CHECK(number == 2 && list[0] == task && list[1] == 7);
	EVENT(0, tm_taskinfo(1, list, 3, &number, &event));
	CHECK(number == 2 && list[1] == other && list[2] == TM_NULL_TASK);
	EVENT(0, tm_taskinfo(0, list, 3, &number, &event));
	CHECK(number == 1 && list[0] == roots.tm_me);
	OK(tm_obit(task, &status, &death));
	OK(tm_poll(TM_NULL_EVENT, &polled, 0, &number));
	EXPECT(TM_NULL_EVENT, polled);
	EVENT(0, tm_kill(other, SIGKILL, &event));
	EXPECT(256 + SIGKILL, obituary(other));
	EVENT(0, tm_kill(task, SIGTERM, &event));
	do
		OK(tm_poll(TM_NULL_EVENT, &polled, 0, &number));
	while (polled == TM_NULL_EVENT && !usleep(1000));
	CHECK(polled == death && !number && status == 256 + SIGTERM);

	EVENT(0, tm_rescinfo(2, text, 3, &event));
	CHECK(!strcmp(text, "Lin"));
	EVENT(0, tm_rescinfo(2, text, sizeof text, &event));
	CHECK(!strncmp(text, "Linux n2 ", 9) && strstr(text, ",ncpus=4,nodect=2"));

	EVENT(0, tm_publish("question", "replaced", 8, &event));
	EVENT(0, tm_publish("question", "a\0b", 3, &event));
	EVENT(0, tm_spawn(2, words, NULL, 3, &task, &event));
	EXPECT(42, obituary(task));
	strcpy(text, "-------");
	EVENT(0, tm_subscribe(task, "answer", text, 5, &number, &event));
	CHECK(number == 9 && !strcmp(text, "forty--"));

	task = shell(3, "while [ ! -e finalized ]; do sleep 0.05; done; exit 9", NULL);
	OK(tm_obit(task, &status, &event));
	OK(tm_finalize());
	OK(tm_init(NULL, &roots));
	close(creat("finalized", 0600));
	EXPECT(9, obituary(task));
	OK(tm_finalize());
}

static void attach(void)
{
	tm_task_id task;
	int node, status;
	pid_t pid = fork();

	if (!pid) {
		setsid();
		pause();
	}
	EXPECT(TM_ENOTFOUND, tm_attach("999.drover", NULL, pid, &task, NULL, 0));
	EXPECT(TM_ENOTFOUND, tm_attach(NULL, NULL, pid, &task, "elsewhere", 0));
	EXPECT(TM_ENOPROC, tm_attach(NULL, NULL, 0x7fffffff, &task, NULL, 0));
	EXPECT(TM_ENOPROC, tm_attach(NULL, NULL, -1, &task, NULL, 0));
	OK(tm_attach(getenv("PBS_JOBID"), NULL, pid, &task, NULL, 0));
	EXPECT(TM_ESESSION, tm_attach(NULL, NULL, pid, NULL, NULL, 0));
	OK(tm_init(NULL, &roots));
	OK(tm_atnode(task, &node));
	EXPECT(0, node);
	EVENT(0, tm_kill(task, SIGUSR1, &event));
	EXPECT(0, obituary(task));
	CHECK(waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) && WTERMSIG(status) == SIGUSR1);
}

/* The daemons are killed and started again while it waits. */
static void restart(void)
{
	tm_task_id first, second;
	tm_event_t polled;
	int statuses[2], number;
	char text[4];

	OK(tm_init(NULL, &roots));
	EVENT(0, tm_publish("name", "kept", 4, &event));
	first = shell(2, "./gate first; exit 4", NULL);
	second = shell(0, "./gate second; exit 5", NULL);
	OK(tm_obit(first, &statuses[0], &polled));
	OK(tm_poll(TM_NULL_EVENT, &polled, 0, &number));
	OK(tm_obit(second, &statuses[1], &polled));
	close(creat("waiting.in", 0600));
	for (int left = 2; left; left--) {
		OK(tm_poll(TM_NULL_EVENT, &polled, 1, &number));
		OK(number);
	}
	CHECK(statuses[0] == 4 && statuses[1] == 5);
	EVENT(0, tm_subscribe(roots.tm_me, "name", text, sizeof text, &number, &event));
	CHECK(!memcmp(text, "kept", 4));
	EXPECT(6, obituary(shell(3, "exit 6", NULL)));
}

static int statuses[THREADS * TASKS_EACH];

static void *await_obituaries(void *first)
{
	tm_event_t own;

	for (int *status = first; status < (int *)first + TASKS_EACH; status++)
		OK(tm_obit(*status, status, &own));
	return NULL;
}

static void ignore(int signal)
{
	(void)signal;
}

static void guest(void)
{
	struct itimerval often = {{0, 20000}, {0, 20000}}, never = {0};
	struct sigaction action = {.sa_handler = ignore};
	pthread_t threads[THREADS];
	tm_event_t polled;
	tm_task_id task;
	int number, status;
	sigset_t blocked;

	OK(tm_init(NULL, &roots));
	task = shell(2, "sleep 600", NULL);
	OK(tm_obit(task, &status, &event));
	OK(tm_poll(TM_NULL_EVENT, &polled, 0, &number));
	for (int descriptor = 3; descriptor < 64; descriptor++)
		CHECK(fcntl(descriptor, F_GETFD) != 0);
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	for (int signal = 1; signal < 32; signal++) {
		struct sigaction found;

		sigaction(signal, NULL, &found);
		CHECK(found.sa_handler == SIG_DFL && !sigismember(&blocked, signal));
	}
	if (!fork()) {
		before_init();
		OK(tm_init(NULL, &roots));
		_exit(obituary(shell(1, "exit 8", NULL)));
	}
	CHECK(wait(&number) > 0 && WEXITSTATUS(number) == 8);

	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	OK(tm_poll(TM_NULL_EVENT, &polled, 1, &number));
	EXPECT(TM_NULL_EVENT, polled);
	for (int index = 0; index < THREADS * TASKS_EACH; index++)
		statuses[index] = shell(index % 4, "while [ ! -e go ]; do sleep 0.2; done; exit 77", NULL);
	setitimer(ITIMER_REAL, &never, NULL);

	for (int index = 0; index < THREADS; index++)
		pthread_create(&threads[index], NULL, await_obituaries, &statuses[index * TASKS_EACH]);
	close(creat("go", 0600));
	for (int left = THREADS * TASKS_EACH; left; left--) {
		OK(tm_poll(TM_NULL_EVENT, &polled, 1, &number));
		CHECK(polled > 0 && !number);
	}
	for (int index = 0; index < THREADS * TASKS_EACH; index++)
		EXPECT(77, statuses[index]);
}

/* Leaves a task that hides from its parent, and never polls. */
static void leave(void)
{
	char *words[] = {"sh", "-c", "setsid sleep 777 & touch left; sleep 777"};
	static tm_task_id task;

	OK(tm_init(NULL, &roots));
	OK(tm_spawn(3, words, NULL, 2, &task, &event));
	await_file("left");
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		{"outside", outside}, {"errors", errors},   {"calls", calls}, {"child", child},
		{"attach", attach},   {"restart", restart}, {"guest", guest}, {"leave", leave},
	};

	self = argv[0];
	/* adopt JOB PID prints what tm_attach returns. */
	if (argc == 4)
		return printf("%d\n", tm_attach(argv[2], NULL, atoi(argv[3]), NULL, NULL, 0)) < 0;
	for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; index++)
		if (argc == 2 && !strcmp(argv[1], scenarios[index].name)) {
			scenarios[index].run();
			return puts("ok") < 0;
		}
	return 2;
}
