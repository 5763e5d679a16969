//! Finds and opens a process's JIT files, and decides which to trust.

use std::path::PathBuf;

use rustix::fs::OFlags;

use crate::event::{FileId, JitFileRef, Region, Task};
use crate::formats::names;
use crate::host::ProcessHandle;
use crate::host::open::{Links, OpenError, OpenFile};
use crate::host::proc::{self, MapsEntry};
use crate::profile::JitFormat;
use crate::units::Pid;

/// Whether a file with this name can be the process's own, as opposed to one that it copies or
/// writes for another. A forked child may go on writing to its parent's.
pub(crate) fn is_named_for(name: &[u8], task: &Task) -> bool {
    task.forked || has_pid(name, task)
}

pub(crate) fn has_pid(name: &[u8], task: &Task) -> bool {
    let mut numbers = name
        .split(|byte| !byte.is_ascii_digit())
        .filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    numbers.any(|number: u32| number == task.inner_pid.0 || number == task.pid.0)
}

/// Whether a process has children that still run its program, and so may write to its files.
pub(crate) fn has_forked_children(process: &ProcessHandle) -> bool {
    let children = process
        .read(&format!("task/{}/children", process.task().pid))
        .unwrap_or_default();
    let children = String::from_utf8_lossy(&children);
    let mut tasks = children
        .split_whitespace()
        .filter_map(|pid| ProcessHandle::identify(Pid(pid.parse().ok()?)));
    tasks.any(|(task, _)| task.forked)
}

fn format_of(name: &[u8]) -> Option<JitFormat> {
    if names::is_jitdump(name) {
        Some(JitFormat::Jitdump)
    } else {
        names::perf_map_pid(name).map(|_| JitFormat::PerfMap)
    }
}

/// A JIT file that a process has in use.
pub(crate) struct Held {
    pub path: PathBuf,
    pub format: JitFormat,
    pub descriptor: Option<u32>,
    marker: Option<Region>,
}

impl Held {
    pub(crate) fn open(&self, process: &ProcessHandle) -> Result<OpenFile, OpenError> {
        match (self.descriptor, &self.marker) {
            (_, Some(marker)) => process.open_mapped(marker),
            (Some(descriptor), _) => process.open_descriptor(descriptor),
            (None, None) => Err(OpenError::Missing),
        }
    }
}

/// The dumps that a process has mapped as markers, and the files that it has open for writing.
pub(crate) fn held_files(process: &ProcessHandle, maps: &[MapsEntry]) -> Vec<Held> {
    let markers = maps
        .iter()
        .filter(|entry| entry.executable && names::is_jitdump(proc::file_name(&entry.region.path)));
    let marked = |entry: &MapsEntry| {
        let (path, marker) = (entry.region.path.clone(), Some(entry.region.clone()));
        Held {
            path,
            format: JitFormat::Jitdump,
            descriptor: None,
            marker,
        }
    };
    let mut held: Vec<_> = markers.map(marked).collect();
    for (descriptor, path) in process.descriptors() {
        let name = proc::file_name(&path);
        let Some(format) = format_of(name) else {
            continue;
        };
        if !process
            .descriptor_flags(descriptor)
            .is_some_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
        {
            continue;
        }
        if let Some(known) = held.iter_mut().find(|known| known.path == path) {
            known.descriptor.get_or_insert(descriptor);
        } else if is_named_for(name, process.task()) {
            held.push(Held {
                path,
                format,
                descriptor: Some(descriptor),
                marker: None,
            });
        }
    }
    held
}

/// Opens the map at its usual path. The process may never have touched it, so its owner matters.
pub(crate) fn open_usual_map(process: &ProcessHandle) -> Result<OpenFile, OpenError> {
    let path = names::usual_map_path(process.task().inner_pid);
    process.check_owner(process.peek_path(&path)?.state.owner)?;
    let open = process.open_path(&path, Links::Refuse)?;
    process.check_owner(open.owner)?;
    Ok(open)
}

/// Opens the file that an event speaks of. Its descriptor may be closed or reused by now.
pub(crate) fn open_reported(
    process: &ProcessHandle,
    file: &JitFileRef,
) -> Result<OpenFile, OpenError> {
    let is_it = |open: &OpenFile| {
        open.state().is_ok_and(|state| state.inode == file.id.inode)
            || process
                .file_id(open)
                .is_ok_and(|id| FileId { volume: 0, ..id } == file.id)
    };
    let by_descriptor = process.open_descriptor(file.descriptor);
    let refusal = match by_descriptor {
        Ok(open) if is_it(&open) => return Ok(open),
        Err(refusal @ OpenError::NotReadable(_)) => refusal,
        _ => OpenError::Missing,
    };
    let directories = [
        Some(names::MAP_DIRECTORY.into()),
        process.working_directory(),
    ];
    let mut by_path = directories.into_iter().flatten().filter_map(|directory| {
        process
            .open_path(&directory.join(&file.name), Links::Refuse)
            .ok()
    });
    let by_marker = || {
        // On overlayfs, /proc may show the marker with another inode than the event has.
        let mut markers = process.maps().into_iter().map(|entry| entry.region);
        markers.find_map(|marker| {
            let may_be_it = marker.file.inode == file.id.inode
                || proc::file_name(&marker.path) == proc::file_name(&file.name);
            may_be_it.then(|| process.open_mapped(&marker).ok().filter(is_it))?
        })
    };
    by_path.find(is_it).or_else(by_marker).ok_or(refusal)
}
