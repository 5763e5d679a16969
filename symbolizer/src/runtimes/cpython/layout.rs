//! Tells which CPython a binary is, and where that keeps each field.

use std::fmt;

use super::abi::Layout;
use crate::runtimes::reader::Image;

/// From 3.13, `_PyRuntime` begins with this, and with a table of offsets for debuggers.
const COOKIE: &[u8] = b"xdebugpy";
const TABLE_BYTES: u64 = 256;
/// No struct whose offsets the table gives is larger.
const MAX_OFFSET: u32 = 1 << 20;
/// The level of a release candidate, from which layouts no longer change.
const CANDIDATE: u32 = 0xc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    /// As `PY_VERSION_HEX` has it, where the binary says.
    pub number: Option<u32>,
    /// `None` if it is older than 3.9.
    pub minor: Option<u32>,
    /// What sets the build's objects apart from the usual ones.
    pub variant: Option<&'static str>,
}

impl Version {
    pub(super) fn of(image: Image<'_>) -> Self {
        let exports = |name| image.export(name).is_some();
        let number = image.initial_value("Py_Version", 4);
        let number = number.and_then(|bytes| Some(u32::from_le_bytes(*bytes.first_chunk()?)));
        // That variable came in 3.11. Before it, a version is known by a function that it added.
        let older = || {
            let mut additions = [(10, "Py_NewRef"), (9, "PyCMethod_New")].into_iter();
            additions.find_map(|(minor, name)| exports(name).then_some(minor))
        };
        let minor = number.map(|it| it >> 16 & 0xff).or_else(older);
        let variant = if !image.is_x86_64() {
            Some("not x86-64")
        } else if exports("_Py_DecRefShared") {
            Some("free-threaded")
        } else if exports("PyModule_Create2TraceRefs") {
            Some("trace-refs")
        } else {
            let is_early = |number: u32| number >> 4 & 0xf < CANDIDATE;
            number.is_some_and(is_early).then_some("pre-release")
        };
        Self {
            number,
            minor,
            variant,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.number.map(u32::to_be_bytes), self.minor) {
            (Some([major, minor, micro, _]), _) => write!(f, "{major}.{minor}.{micro}")?,
            (None, Some(minor)) => write!(f, "3.{minor}")?,
            (None, None) => write!(f, "3.8 or older")?,
        }
        self.variant.map_or(Ok(()), |it| write!(f, " ({it})"))
    }
}

/// `None` for a version that no test covers.
pub(super) fn of(image: Image<'_>, version: Version) -> Option<Layout> {
    if version.variant.is_some() || version.number.is_some_and(|it| it >> 24 != 3) {
        return None;
    }
    let mut layout = fixed(version.minor?)?;
    if layout.minor >= 13 {
        fill_from_table(
            &mut layout,
            &image.initial_value("_PyRuntime", TABLE_BYTES)?,
        )?;
    }
    layout.interpreters = image
        .variable("_PyRuntime")?
        .checked_add(layout.interpreters)?;
    Some(layout)
}

/// What every release of one minor version has. `interpreters` is an offset in `_PyRuntime`.
pub(super) fn fixed(minor: u32) -> Option<Layout> {
    let v10 = Layout {
        minor,
        interpreters: 32,
        interpreter_next: 0,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        thread_c_frame: 48,
        c_frame_previous: 8,
        frame_bytes: 104,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 96,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        code_first_line: 40,
        ascii_header: 48,
        compact_header: 72,
        ..Layout::default()
    };
    let v11 = Layout {
        interpreters: 40,
        interpreter_threads: 16,
        thread_id: 152,
        thread_frame: 0,
        thread_c_frame: 56,
        thread_data_top: 304,
        c_frame_previous: 16,
        c_frame_frame: 8,
        frame_bytes: 72,
        frame_previous: 48,
        frame_instruction: 56,
        frame_owner: 69,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        code_first_line: 72,
        code_bytecode: 184,
        ..v10
    };
    let v12 = Layout {
        interpreter_threads: 72,
        thread_id: 136,
        thread_data_top: 240,
        c_frame_previous: 8,
        c_frame_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_owner: 70,
        code_first_line: 68,
        code_version: 92,
        code_bytecode: 192,
        ascii_header: 40,
        compact_header: 56,
        ..v11
    };
    let v13 = Layout {
        thread_c_frame: 0,
        code_bytecode: 200,
        ..v12
    };
    let v14 = Layout {
        frame_bytes: 80,
        frame_owner: 74,
        code_bytecode: 208,
        ..v13
    };
    let versions = [v10, v11, v12, v13, v14, v14];
    versions.get(minor.checked_sub(10)? as usize).copied()
}

/// The states of the runtime, of an interpreter and of a thread may change with a build's options. The
/// table says where their fields are, and its own layout changes with each minor version.
fn fill_from_table(layout: &mut Layout, table: &[u8]) -> Option<()> {
    let [thread_next, thread_frame, thread_id] = match layout.minor {
        13 => [168, 184, 192],
        14 => [192, 208, 216],
        _ => [192, 208, 240],
    };
    let offset = |at: usize| {
        let word = u64::from_le_bytes(*table.get(at..)?.first_chunk()?);
        u32::try_from(word).ok().filter(|&it| it < MAX_OFFSET)
    };
    table.strip_prefix(COOKIE)?;
    *layout = Layout {
        interpreters: offset(40)?.into(),
        interpreter_next: offset(64)?,
        interpreter_threads: offset(72)?,
        thread_next: offset(thread_next)?,
        thread_frame: offset(thread_frame)?,
        thread_id: offset(thread_id)?,
        ..*layout
    };
    Some(())
}
