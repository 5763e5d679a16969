//! Finds out which of a runtime's switches a process was started with. Only those that jitsym knows
//! are kept: a command line and an environment may hold secrets.

use super::{jvm, recognise_all};
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};
use crate::profile::Process;

/// jitsym's own flags count as switches of every process.
pub(crate) const ASK_JVM: &str = "--ask-jvm";
pub(crate) const ASK_DOTNET: &str = "--ask-dotnet";
pub(crate) const NO_READ_MEMORY: &str = "--no-read-memory";

/// The variables whose words a runtime takes for arguments.
const OPTION_VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "NODE_OPTIONS"];

/// Those that are on in `process`.
pub(crate) fn read(process: &ProcessHandle, maps: &[MapsEntry], read_memory: bool) -> Vec<String> {
    let binaries = proc::binary_names(maps, process.link("exe").as_deref());
    let known = Process {
        binaries,
        ..Process::default()
    };
    let wanted: Vec<_> = recognise_all(&known)
        .flat_map(|runtime| runtime.switches)
        .collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    let text = |name| String::from_utf8_lossy(&process.read(name).unwrap_or_default()).into_owned();
    let (arguments, environment) = match jvm::is_jvm(&known)
        .then(|| jvm::options::read(process, maps, read_memory))
        .flatten()
    {
        Some(options) => (options.replace(' ', "\0"), String::new()),
        None if read_memory => (text("cmdline"), text("environ")),
        None => (text("cmdline"), String::new()),
    };
    let found = wanted
        .into_iter()
        .filter(|switch| is_on(switch, &arguments, &environment));
    found.map(|&switch| switch.into()).collect()
}

/// The items of `arguments` and `environment` end in NULs.
fn is_on(switch: &str, arguments: &str, environment: &str) -> bool {
    let options = environment.split('\0').filter_map(|variable| {
        let (name, value) = variable.split_once('=')?;
        OPTION_VARIABLES.contains(&name).then_some(value)
    });
    // javac and its like pass on what follows `-J`.
    let arguments = arguments
        .split('\0')
        .map(|word| word.strip_prefix("-J").unwrap_or(word));
    let words = options.flat_map(str::split_whitespace).chain(arguments);
    let opposite = switch.replace("-XX:+", "-XX:-");
    let last = words
        .chain(environment.split('\0'))
        .rfind(|word| [switch, &opposite].contains(word));
    last == Some(switch)
}

#[cfg(test)]
#[test]
fn a_switch_is_on_only_where_the_runtime_would_take_it() {
    const SWITCH: &str = "-XX:+PreserveFramePointer";
    for (arguments, environment, expected) in [
        ("java\0S\0Main\0", "", true),
        ("javac\0-JS\0", "", true),
        ("java\0", "JAVA_TOOL_OPTIONS=-Xmx1g S\0", true),
        ("java\0S\0-XX:-PreserveFramePointer\0", "", false),
        ("java\0-DargLine=S\0", "", false),
        ("java\0", "MY_OPTS=S\0", false),
    ] {
        let [arguments, environment] =
            [arguments, environment].map(|text| text.replace("S\0", &format!("{SWITCH}\0")));
        assert_eq!(
            is_on(SWITCH, &arguments, &environment),
            expected,
            "{arguments}{environment}"
        );
    }
    assert!(is_on(
        "DOTNET_PerfMapEnabled=1",
        "",
        "A=b\0DOTNET_PerfMapEnabled=1\0"
    ));
}
