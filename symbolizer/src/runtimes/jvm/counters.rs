//! The file in which a JVM publishes its counters. They tell its options, wherever those were given.

use std::io::Read as _;

use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};
use crate::text::until_nul;

const MAX_BYTES: u64 = 2 << 20;

/// The text of a counter, if the JVM has such a file and has set that counter.
pub(super) fn read(process: &ProcessHandle, maps: &[MapsEntry], name: &str) -> Option<Vec<u8>> {
    let is_counters = |entry: &&MapsEntry| {
        let folder = entry.region.path.parent().map(proc::file_name);
        folder.is_some_and(|name| name.starts_with(b"hsperfdata_"))
    };
    let open = process.open_mapped(&maps.iter().find(is_counters)?.region);
    let (mut file, mut bytes) = (open.ok()?.file.take(MAX_BYTES), Vec::new());
    file.read_to_end(&mut bytes).ok()?;
    value(&bytes, name).map(<[u8]>::to_vec)
}

/// A counter's name follows a header of 20 bytes, which ends with the offset of its value.
fn value<'a>(counters: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let name = memchr::memmem::find(counters, format!("{name}\0").as_bytes())?;
    let entry = counters.get(name.checked_sub(20)?..)?;
    let value = u32::from_le_bytes(*entry.get(16..)?.first_chunk()?);
    entry.get(value as usize..).map(until_nul)
}

#[cfg(test)]
#[test]
fn counters_that_point_outside_the_file_say_nothing() {
    let counters = |offset: u32| [&[0; 16][..], &offset.to_le_bytes(), b"a.b\0", b"10\0"].concat();
    assert_eq!(value(&counters(24), "a.b"), Some(&b"10"[..]));
    assert_eq!(value(&counters(u32::MAX), "a.b"), None);
    assert_eq!(value(&counters(24)[1..], "a.b"), None);
}
