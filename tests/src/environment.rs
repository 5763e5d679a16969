//! What the machine offers, and where the programs under test are.

use std::env;
use std::io::Write;
use std::path::PathBuf;

/// Ends a test that lacks root, or one of the programs listed, and says so.
#[macro_export]
macro_rules! require {
    (root $(, $program:expr)*) => {
        if !$crate::is_root() {
            return $crate::skip("it needs root");
        }
        $(if !$crate::has_program($program) {
            return $crate::skip(&format!("`{}` is not on PATH", $program));
        })*
    };
}

/// Says that the current test cannot run, past libtest's capture of output. In CI it fails.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    let written = std::io::stderr().write_all(line.as_bytes());
    written.expect("standard error is open");
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{line}");
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// Whether `name` is on `PATH`.
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(name).is_file())
}

/// Whether the machine exists only for the tests.
pub fn in_vm() -> bool {
    env::var("JITSYM_TEST_VM").is_ok_and(|value| value == "1")
}

/// The hook set that jitsym is made to use, if any.
pub fn hooks() -> Option<String> {
    let hooks = env::var("JITSYM_TEST_HOOKS").ok();
    hooks.filter(|hooks| !hooks.is_empty())
}

/// The jitsym under test.
pub fn jitsym_path() -> PathBuf {
    program("JITSYM_BIN", "jitsym")
}

/// The test JIT.
pub fn test_jit_path() -> PathBuf {
    program("JITSYM_TEST_JIT", "test-jit")
}

fn program(variable: &str, name: &str) -> PathBuf {
    let beside_deps = || Some(env::current_exe().ok()?.parent()?.with_file_name(name));
    let path = env::var_os(variable)
        .map(PathBuf::from)
        .or_else(beside_deps);
    let path = path.and_then(|path| path.canonicalize().ok());
    path.unwrap_or_else(|| panic!("no {name}: run `cargo build --workspace`, or set {variable}"))
}
