//! The short form of `cargo xtask soak`.

use jitsym_tests::{Lab, jitsym_path, require, test_jit_path};

#[test]
fn top_record_and_agent_stay_right_and_level_over_churning_jits() {
    require!(root);
    let lab = Lab::new();
    let mut soak = lab.command(env!("CARGO_BIN_EXE_soak"));
    soak.args(["--rounds", "32", "--seconds", "12"]);
    soak.env("JITSYM_BIN", jitsym_path());
    soak.env("JITSYM_TEST_JIT", test_jit_path());
    let outcome = lab.spawn(&mut soak).finish().success();
    assert!(outcome.stdout.ends_with("soak: PASS\n"), "{outcome}");
}
