//! Parsers for files in /proc. A process chooses its own name and paths, so none assumes UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::time::Duration;

use crate::event::{FileId, Region};
use crate::units::{Address, Pid};

/// The parts of /proc/PID/stat that jitsym uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub comm: String,
    pub is_zombie: bool,
    pub parent: Pid,
    pub flags: u32,
    /// Of all its threads.
    pub cpu_time: Duration,
    pub start_ticks: u64,
    /// A fork keeps it, and an exec changes it.
    pub stack_start: u64,
}

impl Stat {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let (comm, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        let ticks = |at: usize| fields.get(at)?.parse::<u64>().ok();
        Some(Self {
            // The kernel counts in hundredths of a second here, whatever its own tick.
            cpu_time: Duration::from_millis(
                ticks(11)?.saturating_add(ticks(12)?).saturating_mul(10),
            ),
            comm: comm.to_owned(),
            is_zombie: *fields.first()? == "Z",
            parent: Pid(fields.get(1)?.parse().ok()?),
            flags: fields.get(6)?.parse().ok()?,
            start_ticks: fields.get(19)?.parse().ok()?,
            stack_start: fields.get(25)?.parse().ok()?,
        })
    }
}

/// The words after `key:` in a file such as status or fdinfo.
pub(crate) fn values<'a>(
    text: &'a str,
    key: &str,
) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    line.unwrap_or_default().split_whitespace()
}

/// One line of /proc/PID/maps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MapsEntry {
    pub region: Region,
    pub writable: bool,
    pub executable: bool,
}

pub(super) fn parse_maps(bytes: &[u8]) -> Vec<MapsEntry> {
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(maps_entry)
        .collect()
}

fn maps_entry(line: &[u8]) -> Option<MapsEntry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    let permissions = next()?;
    let file_offset = hex(next()?)?;
    let (major, minor) = next()?.split_once(':')?;
    let inode = next()?.parse().ok()?;
    let region = Region {
        range: Address(hex(start)?)..Address(hex(end)?),
        file_offset,
        file: FileId {
            major: hex(major)? as u32,
            minor: hex(minor)? as u32,
            inode,
            volume: 0,
        },
        shared: permissions.contains('s'),
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    };
    Some(MapsEntry {
        region,
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
    })
}

/// The file names of the program, and then of the libraries, that are mapped.
pub(crate) fn binary_names(maps: &[MapsEntry], program: Option<&Path>) -> Vec<String> {
    let is_code = |entry: &&MapsEntry| entry.executable && entry.region.file.inode != 0;
    let libraries = maps.iter().filter(is_code).map(|entry| &*entry.region.path);
    let name = |path| String::from_utf8_lossy(file_name(path)).into_owned();
    let mut names: Vec<_> = program.into_iter().chain(libraries).map(name).collect();
    names.dedup();
    names
}

/// A path from the kernel, without the mark of an unlinked file.
pub(crate) fn undeleted(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(
        bytes.strip_suffix(b" (deleted)").unwrap_or(bytes),
    ))
}

/// The last part of a path from the kernel.
pub(crate) fn file_name(path: &Path) -> &[u8] {
    undeleted(path).file_name().unwrap_or_default().as_bytes()
}

/// How far a time namespace's clocks are ahead, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeOffsets {
    pub monotonic: i64,
    pub boottime: i64,
}

impl TimeOffsets {
    pub(super) fn parse(text: &str) -> Self {
        let offset = |clock: &str| {
            let mut numbers = text
                .lines()
                .find_map(|line| line.strip_prefix(clock))?
                .split_whitespace();
            let mut next = || numbers.next()?.parse::<i64>().ok();
            next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
        };
        Self {
            monotonic: offset("monotonic").unwrap_or(0),
            boottime: offset("boottime").unwrap_or(0),
        }
    }
}

/// The device of the mount with this id in /proc/PID/mountinfo.
pub(super) fn mount_device(mountinfo: &str, mount_id: &str) -> Option<(u32, u32)> {
    let mut lines = mountinfo.lines().map(|line| line.split(' '));
    let device =
        lines.find_map(|mut fields| (fields.next()? == mount_id).then(|| fields.nth(1))?)?;
    let (major, minor) = device.split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Who root is, in /proc/PID/uid_map.
pub(super) fn namespace_root(uid_map: &str) -> Option<u32> {
    let mut lines = uid_map.lines().map(str::split_whitespace);
    lines.find_map(|mut fields| (fields.next()? == "0").then(|| fields.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_stat_fields() {
        let line =
            b"7 (a) Z 9 (\xff) S 3 7 7 0 -1 4194368 0 0 0 0 0 0 0 0 20 0 1 0 555 0 0 0 0 0 4096 0";
        let stat = Stat::parse(line).unwrap();
        assert_eq!(
            (
                stat.is_zombie,
                stat.parent,
                stat.start_ticks,
                stat.stack_start
            ),
            (false, Pid(3), 555, 4096)
        );
        assert_eq!(stat.comm, "a) Z 9 (\u{fffd}");
    }

    #[test]
    fn maps_keep_spaces_and_odd_bytes_in_paths() {
        let maps = parse_maps(b"1000-3000 r-xs 00001000 fd:01 42    /a b/\xffjit-7.dump (deleted)\n3000-4000 rw-p 00000000 00:00 0 \n");
        assert_eq!(maps.len(), 2);
        assert_eq!(file_name(&maps[0].region.path), b"\xffjit-7.dump");
        assert_eq!(
            maps[0].region.file,
            FileId {
                major: 0xfd,
                minor: 1,
                inode: 42,
                volume: 0
            }
        );
        assert!(maps[0].executable && maps[0].region.shared && maps[1].writable);
    }

    #[test]
    fn time_offsets_may_be_negative() {
        let offsets = TimeOffsets::parse("monotonic          -5 500000000\nboottime   7 0\n");
        assert_eq!(
            offsets,
            TimeOffsets {
                monotonic: -4_500_000_000,
                boottime: 7_000_000_000
            }
        );
    }
}
