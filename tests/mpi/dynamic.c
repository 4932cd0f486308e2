/* Makes the call that its argument names (spawn, publish or lookup), and prints whether it failed.
 * With a second argument, errors stay fatal. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	char port[MPI_MAX_PORT_NAME] = "port";
	MPI_Comm children;
	int status;

	MPI_Init(&argc, &argv);
	if (argc == 2) {
		MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
		MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
	}
	if (!strcmp(argv[1], "spawn"))
		status = MPI_Comm_spawn("/bin/true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
					&children, MPI_ERRCODES_IGNORE);
	else if (!strcmp(argv[1], "publish"))
		status = MPI_Publish_name("service", MPI_INFO_NULL, port);
	else
		status = MPI_Lookup_name("service", MPI_INFO_NULL, port);
	puts(status == MPI_SUCCESS ? "succeeded" : "failed");
	fflush(stdout);
	return MPI_Finalize();
}
