//! Names and lines of programs that have been stripped or packed in each of the usual ways.

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, require, tool};

use super::{CHAIN, INLINED_CHAIN, SOURCE, lab_with_chain, record};
use crate::native::assert_line;
use crate::unwinding::build_go;

/// Builds `chain` with `flags`, runs `script` on it, and checks its inlined call and its lines.
fn has_lines(flags: &str, script: &str) {
    require!(root, "gcc", "dwz", "dwp");
    let lab = lab_with_chain(flags);
    lab.shell(script);
    record(&lab, &["--lines"], "./chain").assert_mostly("chain", INLINED_CHAIN);
    assert_line(&lab, ("program.c", SOURCE), "stir");
    assert_line(&lab, ("program.c", SOURCE), "leaf");
}

fn has_names(flags: &str, script: &str) {
    require!(root, "gcc", "objcopy", "xz");
    let lab = lab_with_chain(flags);
    lab.shell(script);
    record(&lab, &[], "./chain").assert_mostly("chain", CHAIN);
}

cases! {
    in_compressed_sections: has_lines("-g -gz", "");
    in_a_dwz_supplement: has_lines("-g", "cp chain twin; dwz -m $PWD/common chain twin");
    in_a_dwarf_5_supplement: has_lines("-g", "cp chain twin; dwz -5 -m $PWD/common chain twin");
    in_a_debug_file_and_its_supplement: has_lines(
        "-g",
        "mkdir .debug; cp chain twin; dwz -m .debug/common -M common chain twin
        objcopy --only-keep-debug chain .debug/chain.debug
        objcopy --strip-all --add-gnu-debuglink=.debug/chain.debug chain",
    );
    in_a_dwo_file: has_lines("-g -gsplit-dwarf", "");
    in_a_dwp_package: has_lines("-gdwarf-4 -gsplit-dwarf", "dwp -e chain; rm *.dwo");
    in_a_dwarf_4_dwo_file: has_lines("-gdwarf-4 -gsplit-dwarf", "");
    in_mini_debug_info: has_names(
        "-g",
        "objcopy --only-keep-debug chain mini; objcopy --strip-debug mini; xz mini
        objcopy --strip-all --add-section .gnu_debugdata=mini.xz chain",
    );
    in_the_dynamic_symbols_of_a_file_with_no_sections: has_names(
        "-Dstatic= -rdynamic",
        "for field in 40 60; do dd if=/dev/zero of=chain bs=1 seek=$field count=4 conv=notrunc; done",
    );
}

#[test]
fn a_dwo_file_of_another_build_is_not_used() {
    require!(root, "gcc");
    let lab = lab_with_chain("-g -gsplit-dwarf");
    lab.shell(
        "mv chain old; gcc -O2 -g -gsplit-dwarf -Dstir=other program.c -o chain; mv old chain",
    );
    record(&lab, &["--lines"], "./chain").assert_mostly("chain", CHAIN);
}

#[test]
fn each_function_of_a_stripped_program_has_a_row() {
    require!(root, "gcc", "nm");
    let lab = lab_with_chain("");
    let symbols = lab.shell("nm chain; strip chain");
    let labels = CHAIN.iter().map(|name| {
        let line = symbols
            .lines()
            .find(|line| line.ends_with(&format!(" {name}")));
        let address = line
            .and_then(|line| line.split(' ').next())
            .expect("it is listed");
        format!(
            "[unknown: no-symbol chain+0x{}]",
            address.trim_start_matches('0')
        )
    });
    let labels = Vec::from_iter(labels);
    let profile = record(&lab, &[], "./chain");
    profile.assert_mostly("chain", &Vec::from_iter(labels.iter().map(String::as_str)));
    assert!(
        labels.iter().all(|label| profile.rows(label).len() == 1),
        "{:#}",
        profile.report
    );
}

fn stripped_go(go: Tool, flags: &str) {
    const SOURCE: &str = include_str!("../../workloads/go/chain.go");
    let (go, lab) = (tool!(go), Lab::new());
    lab.write("chain.go", SOURCE);
    build_go(&lab, &go, &format!("-ldflags='-s -w' {flags} chain.go"));
    let frames = ["main.main", "main.middle", "main.leaf", "main.stir"];
    record(&lab, &["--lines"], "./chain").assert_mostly("chain", &frames);
    assert_line(&lab, ("chain.go", SOURCE), "main.leaf");
}

cases! {
    a_stripped_go_program_has_names_lines_and_inlined_calls: stripped_go(Tool::Go, "");
    so_has_a_position_independent_one: stripped_go(Tool::Go, "-buildmode=pie");
}

#[cfg(feature = "full")]
cases! {
    so_has_one_of_go_1_17: stripped_go(Tool::Go117, "");
    so_has_one_of_go_1_21: stripped_go(Tool::Go121, "");
}

#[test]
fn a_function_template_of_the_standard_library_is_demangled() {
    require!(root, "g++");
    let lab = lab_with_chain("");
    lab.write(
        "templates.cc",
        include_str!("../../workloads/c/templates.cc"),
    );
    lab.shell("g++ -std=c++20 -O1 -fno-inline templates.cc -o templates");
    let profile = record(&lab, &[], "./templates");
    let has_frame =
        |start| profile.samples(|stack| stack.frames.iter().any(|it| it.contains(start)));
    assert!(
        has_frame("std::swap<Cell>") >= 100 && has_frame("_Z") == 0,
        "{:#?}",
        profile.stacks
    );
}

#[test]
fn a_replica_with_a_debug_file_is_named_after_one_without() {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_chain("-g");
    lab.shell(
        "mkdir full; objcopy --only-keep-debug chain full/chain.debug
        objcopy --strip-all --add-gnu-debuglink=full/chain.debug chain; cp chain full; mv chain bare",
    );
    let profile = record(&lab, &["--lines"], "./bare 600; full/chain");
    profile.assert_mostly("chain", INLINED_CHAIN);
}

#[test]
fn a_damaged_debug_file_is_not_taken_for_none() {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_chain("-g");
    lab.shell("objcopy --only-keep-debug chain chain.debug; objcopy --strip-all --add-gnu-debuglink=chain.debug chain");
    let mut bytes = std::fs::read(lab.path("chain.debug")).expect("it was written");
    // The symbols are the last section but two, and their offset is 24 bytes into its header.
    let offset = bytes.len() - 3 * 64 + 24;
    bytes[offset + 4] = 1;
    lab.write("chain.debug", bytes);
    let profile = record(&lab, &[], "./chain");
    assert!(profile.warning_about("damaged").contains("chain"));
    assert_eq!(profile.report["unnamed"][0]["reason"], "unreadable-binary");
}
