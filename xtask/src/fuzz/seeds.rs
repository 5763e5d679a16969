//! The inputs that the fuzz targets start from, written by the test JIT, gcc and perf, or taken from .NET.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cargo::{Built, cargo};
use crate::host;
use crate::process::Run as _;

/// Each seed's fuzz target, and how the test JIT opens it.
const JIT_FILES: &[(&str, &str)] = &[
    ("jitdump", "dump"),
    ("jitdump", "dump debug=before unwind"),
    ("jitdump", "dump debug=after padded clock=tsc"),
    ("jitdump", "dump debug=damaged mono-header"),
    ("jitdump", "dump debug=before unwind big-endian"),
    ("perf-map", "map"),
];

pub(super) fn write(corpus: &Path) -> Result<()> {
    jit_files(corpus)?;
    for version in ["v1.jitsym", "v2.jitsym", "v3.jitsym", "v4.jitsym"] {
        let recording = host::root().join("symbolizer/tests/fixtures").join(version);
        fs::copy(recording, corpus.join("recording").join(version))?;
    }
    fs::write(corpus.join("gopclntab/seed"), gopclntab())?;
    let script = host::root().join("fuzz/seeds.sh");
    let tools = host::cache_home()?.join("jitsym");
    Command::new(script).arg(corpus).arg(tools).run()
}

fn jit_files(corpus: &Path) -> Result<()> {
    let mut build = cargo("build --locked --workspace --bin=test-jit");
    let jit = Built::by(&mut build)?.program("test-jit")?;
    for (number, (target, file)) in JIT_FILES.iter().enumerate() {
        let name = format!("seed-{number}");
        // A perf map cannot say that code has moved.
        let moved = if *target == "jitdump" {
            "move 1 at=0x100;"
        } else {
            ""
        };
        let script = format!(
            r"open {file} path={target}/{name}; load 0 size=32; load 1 size=48 name=JS:*f\s/a.js:1:2
            {moved} flood 3 addresses=2"
        );
        Command::new(&jit)
            .args(["run", &script])
            .current_dir(corpus)
            .run()?;
        let bytes = fs::read(corpus.join(target).join(&name))?;
        let memory = [stream(number.is_multiple_of(2)), bytes].concat();
        fs::write(corpus.join("pending").join(name), memory)?;
    }
    Ok(())
}

/// A `FILE` of glibc or of musl, for descriptor 3, with 200 bytes in its buffer.
fn stream(is_glibc: bool) -> Vec<u8> {
    let (start, pointer, end) = (0x2000, 0x2000 + 200, 0x3000);
    let words: [u64; 16] = match is_glibc {
        true => [
            0xfbad_0000,
            0,
            0,
            0,
            start,
            pointer,
            end,
            start,
            end,
            0,
            0,
            0,
            0,
            0,
            3,
            0,
        ],
        false => [
            0,
            0,
            0,
            0,
            end,
            pointer,
            0,
            start,
            0,
            0,
            0,
            start,
            end - start,
            0,
            0,
            3,
        ],
    };
    words.into_iter().flat_map(u64::to_ne_bytes).collect()
}

/// Go 1.20's table for one function with an inlined call, and its `moduledata`. The smallest that Go
/// writes is a hundred times too large for a fuzzer.
fn gopclntab() -> Vec<u8> {
    const ADDRESS: u64 = 0x1000;
    let [names, units, files, runs, functions, tree, module] = [72, 88, 92, 100, 112, 196, 216];
    let header = [
        0x0801_0000_ffff_fff1,
        1,
        1,
        ADDRESS,
        names,
        units,
        files,
        runs,
        functions,
    ];
    // Its entry, and the offset of its record; and the end of its code.
    let list: [u32; 3] = [0, 12, 64];
    // Its entry and name, runs of files and lines, and three more runs and four data, the last of
    // which are those of inlining.
    let record: [u32; 18] = [
        0,
        1,
        0,
        0,
        0,
        1,
        4,
        3,
        0,
        0,
        4 << 24,
        0,
        0,
        7,
        !0,
        !0,
        !0,
        0,
    ];
    let call: [u32; 5] = [0, 8, 40, 0, 0];
    let mut module_data = [0; 48];
    module_data[..2].copy_from_slice(&[ADDRESS, ADDRESS + names]);
    (module_data[22], module_data[40]) = (ADDRESS, ADDRESS + tree);
    let mut table = Vec::from_iter(header.into_iter().flat_map(u64::to_le_bytes));
    table.extend(b"\0main.f\0main.g\0\0\0\0\0\0/a/f.go\0");
    table.extend([0, 2, 64, 0, 20, 64, 0, 2, 32, 1, 32, 0]);
    table.extend(
        list.into_iter()
            .chain(record)
            .chain(call)
            .flat_map(u32::to_le_bytes),
    );
    table.resize(module as usize, 0);
    table.extend(module_data.into_iter().flat_map(u64::to_le_bytes));
    table
}
