//! CPython that was started with no flags.

mod judge;
mod outputs;
mod unusual;

use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, require, tool};

/// Debian's is stripped, and lies at a fixed address.
const DEBIAN: &str = "/usr/bin/python3";
const HOT: &str = include_str!("../../workloads/python/hot.py");

fn check_calls(python: &Path) {
    let (_lab, profile) = judge::check_calls(python);
    for words in [
        &["::plain:", "::函数:", "::größe:", "::leaf:"][..],
        &["::generators:", "::relay:", "::produce:"],
        &["::objects:", "__init__:"],
        &["::through_c:", "_PyEval_EvalFrameDefault", "::by_key:"],
        &["::without_the_lock:", "read_zero"],
    ] {
        let samples = profile.samples_through(words);
        assert!(samples > 0, "no sample has {words:?}");
    }
    let [cut, total] = ["cut", "total"].map(|it| profile.number(&format!("/samples/{it}")));
    assert!(100 * cut <= total, "{:#}", profile.report["cuts"]);
}

fn check(python: &Path, has_qualified_names: bool) {
    judge::check_churn(python, has_qualified_names);
    check_calls(python);
}

fn check_version(version: Tool) {
    check(&tool!(version), version != Tool::Python310);
}

/// conda-forge's programs have the interpreter linked in. This one loads it as a library.
fn embed(lab: &Lab, python: &Path) -> PathBuf {
    let libraries = python.with_file_name("../lib").display().to_string();
    lab.write("embed.c", include_str!("../../workloads/c/embed_python.c"));
    lab.shell(&format!(
        "mkdir bin; ln -s '{libraries}' lib
        cc -Wall -Werror -fno-pie -no-pie -o bin/server embed.c lib/libpython3.*.so -Wl,-rpath,'{libraries}'"
    ));
    lab.path("bin/server")
}

fn check_shared(version: Tool) {
    require!(root, "cc");
    let lab = Lab::new();
    let python = embed(&lab, &tool!(version));
    judge::check_churn(&python, version != Tool::Python310);
}

fn check_debian() {
    require!(root, DEBIAN);
    check(Path::new(DEBIAN), true);
}

cases! {
    every_sample_is_right_on_3_10: check_version(Tool::Python310);
    every_sample_is_right_on_3_11: check_version(Tool::Python311);
    every_sample_is_right_on_3_12: check_version(Tool::Python312);
    every_sample_is_right_on_3_13: check_version(Tool::Python313);
    every_sample_is_right_on_3_14: check_version(Tool::Python314);
    every_sample_is_right_on_3_15: check_version(Tool::Python315);
    every_sample_is_right_in_a_stripped_build: check_debian();
    every_sample_is_right_in_a_library_of_3_10: check_shared(Tool::Python310);
    every_sample_is_right_in_a_library_of_3_14: check_shared(Tool::Python314);
}

#[cfg(feature = "full")]
cases! {
    every_sample_is_right_on_musl: check_version(Tool::PythonMusl);
}
