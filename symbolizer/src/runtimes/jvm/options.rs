//! The options that a JVM has taken, wherever they were given: as arguments, in variables or in files.

use super::counters;
use super::tables::{Roots, Tables};
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};
use crate::runtimes::reader::{Image, Memory};
use crate::text::from_c_string;

const MAX_OPTIONS: u64 = 1024;
/// The options that matter here are short.
const MAX_OPTION_BYTES: usize = 128;

/// With spaces between them. Under `-XX:-UsePerfData` or `-XX:+PerfDisableSharedMem` there is no file
/// of counters, and only its memory tells.
pub(crate) fn read(
    process: &ProcessHandle,
    maps: &[MapsEntry],
    read_memory: bool,
) -> Option<String> {
    match counters::read(process, maps, "java.rt.vmArgs") {
        Some(options) => Some(String::from_utf8_lossy(&options).into_owned()),
        None => read_memory.then(|| in_memory(process, maps))?,
    }
}

fn in_memory(process: &ProcessHandle, maps: &[MapsEntry]) -> Option<String> {
    let mut code = maps.iter().filter(|it| it.executable).map(|it| &it.region);
    let library = code.find(|it| proc::file_name(&it.path) == b"libjvm.so")?;
    let roots = Image::examine(process, library, Roots::of)?;
    let memory = &mut { process };
    let tables = Tables::read(roots, memory)?;
    let count = tables.value(0, "Arguments::_num_jvm_args", memory)? as u32;
    let array = tables.value(0, "Arguments::_jvm_args_array", memory)?;
    let options = (0..MAX_OPTIONS.min(count.into())).map(|index| {
        let option = memory.word(array.wrapping_add(8 * index))?;
        Some(from_c_string(&memory.read_some(option, MAX_OPTION_BYTES)))
    });
    Some(options.collect::<Option<Vec<_>>>()?.join(" "))
}
