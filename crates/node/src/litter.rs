//! Removing a tree of files that a job has made.
//!
//! The standard library keeps a descriptor and a stack frame for each level, so a deep enough tree
//! defeats it, or overflows its stack. Here each directory is first moved up beside the tree, where
//! the job cannot swap it for a link either.

use std::fs;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

/// Nobody else may be able to write to the directory that holds `tree`. No link is followed.
pub fn remove(tree: &Path) -> io::Result<()> {
    let mut left = vec![tree.to_owned()];
    while let Some(path) = left.pop() {
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => return Err(error),
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                fs::remove_file(&path)?;
                continue;
            }
        }
        for entry in fs::read_dir(&path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                let beside = tree.with_file_name(format!("litter-{}", entry.ino()));
                fs::rename(entry.path(), &beside)?;
                left.push(beside);
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        fs::remove_dir(&path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_goes_and_what_its_links_lead_to_stays() {
        let top = tempfile::tempdir_in("/dev/shm").unwrap();
        let [tree, wrapper, kept] = ["tree", "wrapper", "kept"].map(|name| top.path().join(name));
        fs::create_dir_all(kept.join("inner")).unwrap();
        fs::create_dir(&tree).unwrap();
        std::os::unix::fs::symlink(&kept, tree.join("link")).unwrap();
        for _ in 0..30_000 {
            fs::create_dir(&wrapper).unwrap();
            fs::rename(&tree, wrapper.join("deeper")).unwrap();
            fs::rename(&wrapper, &tree).unwrap();
        }
        remove(&tree).unwrap();
        remove(&tree).unwrap();
        assert!(kept.join("inner").exists());
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1);
    }
}
