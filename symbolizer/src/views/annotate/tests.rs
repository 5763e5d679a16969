use std::os::unix::fs::PermissionsExt as _;
use std::sync::Arc;

use super::*;
use crate::profile::testing::{every_kind, named, profile_of, sample};
use crate::profile::{
    CodeKind, CodeOrigin, Filter, Frame, JitDetail, JitFormat, LineRow, Module, Placement, Record,
    SourceLine, Symbol, Tiers,
};
use crate::runtimes;
use crate::units::{Address, Pid, Timestamp};

fn annotate(records: Vec<Record>, name: &str, version: Option<usize>, syntax: Syntax) -> String {
    let profile = profile_of(records);
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    match listing(&functions, functions.find(name)[0], version, syntax) {
        Ok(listing) => {
            let mut out = Vec::new();
            write_text(&mut out, &functions, &listing, true).unwrap();
            String::from_utf8(out).unwrap() + &listing.notes.join("\n")
        }
        Err(error) => error.to_string(),
    }
}

fn compiled(name: &str, start: u64, loaded: u64, code: &[u8], lines: Vec<LineRow>) -> Arc<Symbol> {
    Arc::new(Symbol {
        code: Box::<[u8]>::from(code).into(),
        jit: Some(JitDetail {
            origin: CodeOrigin::File(JitFormat::Jitdump),
            writer_pid: Pid(1),
            index: 0,
            loaded: Timestamp(loaded),
            lines,
            unwind: None,
        }),
        ..Symbol::new(CodeKind::Jit, name, start, code.len() as u64)
    })
}

fn at(symbol: &Arc<Symbol>, offset: u64) -> Arc<Frame> {
    Arc::new(Frame::new(
        Address(symbol.start + offset),
        Ok(symbol.clone()),
    ))
}

/// A loop that calls 0x2000, which three functions hold in turn, and then through a register.
fn looping(file: &str) -> Vec<Record> {
    let code = [
        &[0xe8, 0xfb, 0x0f, 0, 0][..], // call 0x2000
        &[0xff, 0xd0],                 // call rax
        &[0x48, 0xff, 0xcf],           // dec rdi
        &[0x75, 0xf4],                 // jne 0
        &[0xc3, 0xcc, 0xcc, 0xcc, 0x06],
    ];
    let lines = [(0, Some(1)), (7, Some(2)), (12, None)].map(|(offset, line)| LineRow {
        offset,
        source: line.map(|line| SourceLine {
            file: file.into(),
            line,
        }),
    });
    let main = compiled("loop", 0x1000, 20, &code.concat(), lines.into());
    let leaf = |name, start, loaded| at(&compiled(name, start, loaded, &[0xc3], Vec::new()), 0);
    vec![
        sample(1, 11, &[leaf("earlier", 0x2000, 10)]),
        sample(1, 22, &[leaf("callee\u{1b}[2J", 0x2000, 21)]),
        sample(1, 23, &[leaf("virtual", 0x3000, 21), at(&main, 6)]),
        sample(1, 24, &[at(&main, 7)]),
        sample(1, 25, &[at(&main, 10)]),
        sample(1, 26, &[at(&main, 10)]),
        sample(1, 31, &[leaf("later", 0x2000, 30)]),
    ]
}

#[test]
fn a_listing_has_shares_source_and_the_targets_of_its_time() {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let file = dir.path().join("loop.toy");
    std::fs::write(&file, "  work();\u{7}\r\n\twhile (--n);").unwrap();
    for path in [dir.path(), &file] {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let text = annotate(looping(file.to_str().unwrap()), "loop", None, Syntax::Intel);
    insta::assert_snapshot!(text.replace(dir.path().to_str().unwrap(), "/src"));
}

#[test]
fn a_withheld_source_is_noted_and_the_code_still_shown() {
    let text = annotate(looping("/proc/self/status"), "loop", None, Syntax::Att);
    assert!(
        text.contains("dec     %rdi") && text.contains("status:1\n"),
        "{text}"
    );
    assert!(
        text.ends_with("withheld: it is a kernel interface, not a regular file"),
        "{text}"
    );
}

#[test]
fn the_hottest_version_is_shown_and_what_has_no_bytes_says_why() {
    for (name, version, expected) in [
        ("hot", None, "Version 2 of 2: JS:*hot"),
        ("hot", None, "1        1  1.00..1.00  JS:^hot"),
        ("hot", Some(0), "a perf map has only names"),
        ("hot", Some(2), "choose one from 1 to 2"),
        ("do_syscall_64", None, "kernel code"),
        ("run", None, "within main"),
    ] {
        let text = annotate(every_kind(), name, version, Syntax::Intel);
        assert!(text.contains(expected), "no `{expected}` in:\n{text}");
    }
}

#[test]
fn no_binary_is_read_unless_its_build_id_matches() {
    let own = std::env::current_exe().unwrap();
    for (path, build_id, expected) in [
        (own.to_str().unwrap(), vec![1], "another build"),
        (own.to_str().unwrap(), vec![], "no build id"),
        ("/no/such/binary", vec![1], "not on this machine"),
        ("/dev/null", vec![1], "not a regular file"),
    ] {
        let module = Arc::new(Module {
            path: path.into(),
            build_id,
        });
        let frame = Frame {
            placement: Some(Placement::new(module, 0x40)),
            ..named(CodeKind::Native, "work", 0x40)
        };
        let text = annotate(
            vec![sample(1, 0, &[frame.into()])],
            "work",
            None,
            Syntax::Intel,
        );
        assert!(text.contains(expected) && text.contains(path), "{text}");
    }
}
