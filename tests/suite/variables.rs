//! The variables that `record` and `top` give a command.

use std::collections::BTreeSet;

use jitsym_tests::{Lab, require};

const TOLD: &str = "jitsym: the command gets ";

/// What the command has that jitsym had not, and the lines that tell of it.
fn added(lab: &Lab, arguments: &[&str], own: &[(&str, &str)]) -> (BTreeSet<String>, Vec<String>) {
    let mut jitsym =
        lab.jitsym_command(&[arguments, &["--", "/bin/cp", "/proc/self/environ", "seen"]].concat());
    jitsym.env_clear().envs(own.iter().copied());
    let outcome = lab.spawn(&mut jitsym).finish().success();
    let seen = lab.shell("tr '\\0' '\\n' <seen && rm -f seen");
    let mut seen: BTreeSet<_> = seen.lines().map(String::from).collect();
    for (name, value) in own {
        assert!(seen.remove(&format!("{name}={value}")), "{seen:?}");
    }
    let told = outcome.stderr.lines().filter(|line| line.starts_with(TOLD));
    (seen, told.map(String::from).collect())
}

#[test]
fn a_command_gets_the_variables_and_the_user_is_told_in_one_line() {
    require!(root);
    let lab = Lab::new();
    for verb in [&["record"][..], &["top", "--batch"]] {
        let (variables, told) = added(&lab, verb, &[]);
        for variable in [
            "DOTNET_PerfMapEnabled=3",
            "ENABLE_JITPROFILING=1",
            "QEMU_PERFMAP=1",
        ] {
            assert!(variables.contains(variable), "{variables:?}");
            assert!(told.len() == 1 && told[0].contains(variable), "{told:?}");
        }
        assert!(variables.contains("ERL_OTP29_FLAGS=+JPperf true"));
        assert!(told[0].contains("+JPperf true") && told[0].contains("--no-switches"));
        assert_eq!(
            added(&lab, &[verb, &["--no-switches"]].concat(), &[]),
            Default::default()
        );
    }
}

#[test]
fn the_user_s_own_variables_are_never_overridden() {
    require!(root);
    let own = [
        ("DOTNET_PerfMapEnabled", "0"),
        ("ERL_FLAGS", "+JPperf map"),
        ("QEMU_JITDUMP", "1"),
    ];
    let (variables, told) = added(&Lab::new(), &["record"], &own);
    assert_eq!(Vec::from_iter(variables), ["ENABLE_JITPROFILING=1"]);
    assert_eq!(
        told,
        [format!(
            "{TOLD}ENABLE_JITPROFILING=1; --no-switches turns that off"
        )]
    );
}

#[cfg(feature = "full")]
#[test]
fn an_erlang_with_no_jit_still_starts() {
    require!(root);
    let erl = jitsym_tests::tool!(jitsym_tests::tools::Tool::Erlang23);
    let lab = Lab::isolated();
    let mut record = lab.jitsym_command(&["record", "--"]);
    record
        .arg(erl)
        .args(["-noshell", "-eval", "io:format(up), halt()."]);
    assert_eq!(lab.spawn(&mut record).finish().success().stdout, "up");
}
