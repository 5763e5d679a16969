//! A kernel that is locked down.

use crate::lab;

#[test]
fn lockdown_is_named_as_the_cause() {
    let lab = lab();
    lab.shell(
        "mount -t securityfs none /sys/kernel/security
        echo confidentiality >/sys/kernel/security/lockdown",
    );
    let outcome = lab.jitsym(&["record", "--all", "--duration", "1"]);
    outcome.assert_error(&["locked down", "lockdown=integrity"]);
    let doctor = lab.jitsym(&["doctor"]);
    let is_it = |line: &str| line.starts_with("FAILED   kernel") && line.contains("locked down");
    assert!(doctor.stdout.lines().any(is_it), "{doctor}");
}
