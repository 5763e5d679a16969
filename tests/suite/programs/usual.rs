//! The programs that every run of the suite profiles. Each gives nothing if a tool is missing.

use std::path::Path;

use jitsym_tests::skip;
use jitsym_tests::tools::Tool;

use super::program::Program;

/// The TypeScript compiler checks the declarations of its own API, and of the libraries that they use.
pub(super) fn tsc() -> Option<Program> {
    let (node, tsc) = (
        Tool::Node20.find_or_skip()?,
        Tool::TypeScript.find_or_skip()?,
    );
    let program = Program::new(node).arg(&tsc);
    let program = program.args("--noEmit --strict --lib es2022 --typeRoots .");
    Some(program.arg(tsc.with_file_name("typescript.d.ts")))
}

/// gofmt checks a part of Go's standard library.
pub(super) fn gofmt() -> Option<Program> {
    let go = Tool::Go.find_or_skip()?;
    let sources = go.parent()?.with_file_name("go/src");
    let program = Program::new(go.with_file_name("gofmt")).arg("-l");
    let packages = ["net", "math", "syscall"].map(|name| sources.join(name));
    Some(packages.iter().fold(program, Program::arg))
}

/// Debian's OpenSSL times its ciphers, hashes and RSA, which are mostly stripped, handwritten assembly.
pub(super) fn openssl() -> Option<Program> {
    if !Path::new("/usr/bin/openssl").exists() {
        skip("Debian's openssl is not installed");
        return None;
    }
    let speed = "/usr/bin/openssl speed -seconds 1 -bytes 4096";
    let script = format!("{speed} -evp aes-256-gcm sha256 rsa2048; {speed} -evp chacha20-poly1305");
    Some(Program::new("sh").arg("-ec").arg(script))
}
