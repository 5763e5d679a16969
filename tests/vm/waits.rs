//! `--off-cpu` on kernels that have no `sched_exit_tp`, and on a whole host.

#[path = "../suite/waits/judge.rs"]
mod judge;

use jitsym_tests::Stack;

#[test]
fn waits_add_up_on_a_whole_host() {
    let lab = crate::lab();
    let (outcome, sampling) =
        judge::check_totals(&lab, |_| vec!["--all".into(), "--verbose".into()]);
    assert!(
        !outcome.stderr.contains("verifier: "),
        "a program was refused: {outcome}"
    );
    let stacks = Stack::export(&lab, &["--event", "off-cpu"]);
    assert!(stacks.iter().all(|it| !it.comm.starts_with("kworker")));
    let hook = stacks
        .iter()
        .flat_map(|it| it.frames.last())
        .find(|it| it.contains("bpf"));
    assert_eq!(hook, None);
    // It has waited for these tests since long before the run.
    let init = Stack::export(&lab, &["--event", "off-cpu", "--pid", "1"]);
    judge::assert_throughout(&lab, judge::waited_in(&init, ""), 1, sampling);
}
