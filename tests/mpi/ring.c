/* Passes a token round all ranks and sums them. Each prints "RANK/SIZE SUM RANKS_ON_ITS_NODE".
 * An argument changes what the last rank does once MPI has started: abort, exit, quit or crash. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, size, sum, neighbours, token;
	MPI_Comm node;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1) {
		/* A rank that is still inside MPI_Init would fail too, with a code of its own. */
		if (rank != size - 1)
			MPI_Send(&rank, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
		while (rank != size - 1)
			pause();
		for (int other = 0; other < rank; other++)
			MPI_Recv(&token, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		if (!strcmp(argv[1], "abort"))
			MPI_Abort(MPI_COMM_WORLD, 5);
		if (!strcmp(argv[1], "crash"))
			raise(SIGKILL);
		_exit(strcmp(argv[1], "exit") ? 0 : 7);
	}
	MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &token, 1, MPI_INT,
		     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Allreduce(&token, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &neighbours);
	MPI_Comm_free(&node);
	printf("%d/%d %d %d\n", rank, size, sum, neighbours);
	return MPI_Finalize();
}
