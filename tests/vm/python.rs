//! The reader of CPython, whose kernel program each kernel's verifier must accept.

#[path = "../suite/python/judge.rs"]
mod judge;

use std::path::Path;

const PYTHON: &str = "/usr/bin/python3";

#[test]
fn short_lived_functions_have_their_names() {
    let _lab = crate::lab();
    judge::check_churn(Path::new(PYTHON), true);
}

#[test]
fn each_thread_has_its_own_callers() {
    let _lab = crate::lab();
    judge::check_calls(Path::new(PYTHON));
}
