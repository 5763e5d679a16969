//! Writes a file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::host::output::{Destination, replace};
use crate::recording;

const BUFFER_SIZE: usize = 256 << 10;

/// Whether both paths lead to one regular file.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Refuses an `output` that is one of the `inputs`, or a recording in one of them.
pub(in crate::cli) fn check_apart<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> anyhow::Result<()> {
    let Some(path) = output.filter(|path| path.is_file()) else {
        return Ok(());
    };
    let is_recording = File::open(path).is_ok_and(|file| recording::read_run(file).is_ok());
    let name = path.file_name().filter(|_| is_recording);
    let is_it = |input: &PathBuf| {
        is_same_file(input, path) || name.is_some_and(|name| is_same_file(&input.join(name), path))
    };
    anyhow::ensure!(
        !inputs.into_iter().any(is_it),
        "{} is the recording itself; choose another path with -o",
        path.display()
    );
    Ok(())
}

/// Sends what `fill` writes to `path`, or to standard output for `-`. A regular file is replaced
/// only once all has gone well. Devices, pipes and open descriptors are written in place.
pub(in crate::cli) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let stream = |file: &File| {
        let style = ProgressStyle::with_template("writing {bytes}").map_err(io::Error::other)?;
        // A pipe may end in a pager on the same terminal.
        let is_quiet = file.is_terminal() || !file.metadata()?.is_file();
        let progress = if is_quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        let mut counted = progress
            .with_style(style)
            .with_finish(ProgressFinish::AndClear)
            .wrap_write(file);
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, &mut counted as &mut dyn Write);
        fill(&mut out)?;
        out.flush()
    };
    let outcome = Destination::of(path).and_then(|destination| match destination {
        Destination::Stdout(file) | Destination::Stream(file) => stream(&file),
        Destination::File(target) => replace(&target, stream),
    });
    outcome.map_err(|error| cannot_write(path, &error))
}

pub(super) fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "free some space, or choose another path with -o"
        }
        io::ErrorKind::NotFound => "create its directory, or choose another path with -o",
        io::ErrorKind::Interrupted => "nothing was changed",
        _ => "choose another path with -o",
    };
    let message = format!("cannot write {}: {error}; {remedy}", path.display());
    io::Error::new(error.kind(), message).into()
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt as _;

    use rustix::fs::{CWD, Mode};

    use super::*;

    fn put(path: &Path) -> anyhow::Result<()> {
        write(path, |out| out.write_all(b"new"))
    }

    #[test]
    fn a_failure_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        fs::write(&path, "old").unwrap();
        let outcome = write(&path, |out| {
            out.write_all(&vec![0; 2 * BUFFER_SIZE])?;
            Err(io::Error::other("gave up"))
        });
        assert!(outcome.unwrap_err().to_string().contains("gave up"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn a_link_and_its_targets_mode_survive() {
        let dir = tempfile::tempdir().unwrap();
        let (link, target) = (dir.path().join("link"), dir.path().join("target"));
        fs::write(&target, "old").unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink("target", &link).unwrap();
        put(&link).unwrap();
        assert!(link.is_symlink() && is_same_file(&link, &target));
        assert_eq!(fs::read(&target).unwrap(), b"new");
        assert_eq!(fs::metadata(&target).unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_fifo_is_written_in_place() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("fifo");
        rustix::fs::mkfifoat(CWD, &path, Mode::from(0o600)).unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| fs::read(&path).unwrap());
            put(&path).unwrap();
            assert_eq!(reader.join().unwrap(), b"new");
        });
    }

    #[test]
    fn a_full_disk_is_a_clear_error() {
        let message = put(Path::new("/dev/full")).unwrap_err().to_string();
        assert!(
            message.contains("No space left") && message.contains("free some space"),
            "{message}"
        );
    }
}
