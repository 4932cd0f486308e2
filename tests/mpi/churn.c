/* churn ROUNDS GATE: ranks trade large and small messages and fold every word into a checksum,
 * which one lost, repeated or altered byte would change. Rank 0 prints each round. Half-way they
 * trade uncounted messages until the file GATE exists, so some are always on their way. */
#include <fcntl.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LARGE = 1 << 16, SMALL = 32 };
static uint64_t sent[LARGE], received[LARGE];

static uint64_t word(int rank, int round, int index)
{
	return (rank + 1) * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)round * LARGE + index;
}

/* Returns a digest of what came, and ends the job if that is not what was sent. */
static uint64_t trade(int rank, int size, int round)
{
	int words = round % 2 ? SMALL : LARGE, distance = 1 + round / 2 % (size - 1);
	int to = (rank + distance) % size, from = (rank + size - distance) % size;
	uint64_t digest = 0;

	for (int index = 0; index < words; index++)
		sent[index] = word(rank, round, index);
	MPI_Sendrecv(sent, words, MPI_UINT64_T, to, 0, received, words, MPI_UINT64_T, from, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int index = 0; index < words; index++) {
		if (received[index] != word(from, round, index))
			MPI_Abort(MPI_COMM_WORLD, 3);
		digest = digest * 31 + received[index];
	}
	return digest;
}

/* Over TCP, MPICH 4.0 hangs in MPI_Finalize, saved or not, if one rank closes its connections while
 * another is still in an earlier call. So they first meet outside MPI, at files beside the gate. */
static void meet(const char *gate, int rank, int size)
{
	char name[4096];

	MPI_Barrier(MPI_COMM_WORLD);
	snprintf(name, sizeof name, "%s.%d", gate, rank);
	if (close(creat(name, 0644)))
		MPI_Abort(MPI_COMM_WORLD, 4);
	for (int other = 0; other < size; other++) {
		snprintf(name, sizeof name, "%s.%d", gate, other);
		while (access(name, F_OK))
			usleep(1000);
	}
}

int main(int argc, char **argv)
{
	int rank, size, is_open = 0, rounds = atoi(argv[1]);
	uint64_t sum = 0, total;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int round = 0; round < rounds; round++) {
		for (int extra = rounds; round == rounds / 2 && !is_open; extra++) {
			trade(rank, size, extra);
			is_open = access(argv[2], F_OK) == 0;
			MPI_Bcast(&is_open, 1, MPI_INT, 0, MPI_COMM_WORLD);
		}
		sum = sum * 33 + trade(rank, size, round);
		if (rank == 0)
			printf("round %d\n", round);
	}
	MPI_Reduce(&sum, &total, 1, MPI_UINT64_T, MPI_BXOR, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("checksum %016" PRIx64 "\n", total);
	meet(argv[2], rank, size);
	return MPI_Finalize();
}
