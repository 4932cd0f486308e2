//! `$PBS_NODEFILE` and `$PBS_GPUFILE`, which each step of a job from `qsub` finds on each of its nodes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drover_model::Bytes;

use super::protocol::Assignment;
use crate::at_path;

/// Writes them below the supervisor's own `directory`, and names them in the tasks' environment.
pub fn provide(directory: &Path, assignment: &mut Assignment) -> io::Result<()> {
    let launch = &mut assignment.launch;
    let job = &launch.job;
    if job.spec.pbs.is_none() {
        return Ok(());
    }
    let directory = directory.join("aux");
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir(&directory)
        .and_then(|()| fs::set_permissions(&directory, Permissions::from_mode(0o755)))
        .map_err(at_path(&directory))?;
    let slots: String = job.pbs_slots().flat_map(|node| [&**node, "\n"]).collect();
    let gpus = job.allocation().iter().flat_map(|share| {
        share.gpus.iter().map(|gpu| format!("{}-gpu{}\n", share.node, gpu.index))
    });
    // Open MPI looks beside the node file for one that has the job's id as its name.
    let id = job.pbs_id(&assignment.site.cluster_name);
    let files =
        [("PBS_GPUFILE=", format!("{id}gpu"), gpus.collect()), ("PBS_NODEFILE=", id, slots)];
    for (variable, name, lines) in files.into_iter().filter(|(.., lines)| !lines.is_empty()) {
        let path = directory.join(name);
        fs::write(&path, lines)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o444)))
            .map_err(at_path(&path))?;
        let entry = [variable.as_bytes(), &Bytes::from(path), b"\0"].concat();
        launch.payload.context.make_mut().environment.0.extend(entry);
    }
    Ok(())
}
