//! The syntax of file names, and of the one part of a function's name that the parsers need.

use std::path::PathBuf;

use crate::units::Pid;

pub(crate) const MAP_DIRECTORY: &str = "/tmp";

/// Where a process puts its map, given its pid in its own namespace.
pub(crate) fn usual_map_path(pid: Pid) -> PathBuf {
    format!("{MAP_DIRECTORY}/perf-{pid}.map").into()
}

/// The pid in `perf-PID.map`.
pub(crate) fn perf_map_pid(file_name: &[u8]) -> Option<u32> {
    let digits = file_name.strip_prefix(b"perf-")?.strip_suffix(b".map")?;
    if !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether the name is `jit-*.dump`. JavaScriptCore puts more than a pid in the middle.
pub(crate) fn is_jitdump(file_name: &[u8]) -> bool {
    file_name.starts_with(b"jit-") && file_name.ends_with(b".dump")
}

/// V8's name for a function without the `:LINE:COLUMN` at its end, so that it ends in the script's
/// path. Older versions leave the column out.
pub(super) fn without_position(name: &[u8]) -> Option<&[u8]> {
    fn without_number(text: &[u8]) -> Option<&[u8]> {
        match text.split_at(text.iter().rposition(|byte| !byte.is_ascii_digit())?) {
            (before, [b':', _, ..]) => Some(before),
            _ => None,
        }
    }
    without_number(name).map(|rest| without_number(rest).unwrap_or(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_name_is_a_perf_map() {
        assert_eq!(perf_map_pid(b"perf-42.map"), Some(42));
        for name in [
            "perf-.map",
            "perf-+1.map",
            "perf-42.map.asm",
            "perfinfo-42.map",
            "perf-4294967296.map",
        ] {
            assert_eq!(perf_map_pid(name.as_bytes()), None, "{name}");
        }
    }

    #[test]
    fn a_jitdump_may_have_anything_in_the_middle() {
        assert!(is_jitdump(b"jit-42.dump"));
        assert!(is_jitdump(b"jit-43-42Xy3z.dump"));
        assert!(!is_jitdump(b"jit-42.dump.old"));
        assert!(!is_jitdump(b"jitted-42-1.so"));
    }
}
