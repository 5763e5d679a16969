//! The files in deploy/.

use std::path::{Path, PathBuf};

use jitsym_tests::{Lab, jitsym_path, require};

pub(super) fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .with_file_name("deploy")
        .join(name)
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    require!(root, "systemd-analyze");
    let lab = Lab::isolated();
    std::fs::copy(file("jitsym.service"), lab.path("jitsym.service")).unwrap();
    let script = format!(
        "mount -t tmpfs none /usr/local/bin; ln -s '{}' /usr/local/bin/jitsym
        systemd-analyze verify ./jitsym.service 2>&1",
        jitsym_path().display()
    );
    let mut command = lab.command("unshare");
    let outcome = lab
        .spawn(command.args(["--mount", "sh", "-ec", &script]))
        .finish();
    assert!(!outcome.success().stdout.contains("jitsym"));
}

/// systemd is a container's first process, and starts three services and nothing else.
#[cfg(feature = "full")]
#[test]
fn under_systemd_the_unit_names_other_users_services() {
    use super::backends::{Backend, Receiver};
    use crate::cgroup::Cgroup;

    require!(root, "runc");
    let group = Cgroup::new(&format!("system-{}", std::process::id()));
    let (Some(group), Some(receiver)) = (group, Receiver::start("200")) else {
        return;
    };
    let lab = Lab::isolated();
    std::fs::copy(file("jitsym.service"), lab.path("jitsym.service")).unwrap();
    std::fs::copy(jitsym_path(), lab.path("jitsym")).unwrap();
    lab.write("hot.js", jitsym_tests::NODE_HOT);
    let options = "--interval 0.5 -F 499 -o /var/lib/jitsym/host.jitsym --switch-output 1m";
    let url = receiver.url().replace("127.0.0.1", "localhost");
    lab.write(
        "default",
        format!("OTEL_EXPORTER_OTLP_ENDPOINT={url}\nJITSYM_OPTIONS={options}\n"),
    );
    let shop = "[Service]\nDynamicUser=yes\nExecStart=/srv/node /srv/hot.js 100\n";
    lab.write("shop.service", shop);
    std::fs::copy(jitsym_tests::test_jit_path(), lab.path("jit")).unwrap();
    let jit =
        "[Service]\nDynamicUser=yes\nExecStart=/srv/jit run 'open map; load 0; spin 0 99000'\n";
    lab.write("jit.service", jit);
    // The empty targets hide the machine's own, and all that those would start.
    let files = r#"units=root/units; mkdir $units
        cp *.service $units; cp default root/etc/default/jitsym
        cp jitsym root/usr/local/bin; echo 127.0.0.1 localhost >root/etc/hosts
        echo jitsym:x:987:987::/:/bin/false >>root/etc/passwd; echo jitsym:x:987: >>root/etc/group
        cp jit hot.js "$(node -p process.execPath)" root/srv
        for name in sysinit basic network-online; do echo '[Unit]' >$units/$name.target; done
        printf '[Unit]\nWants=jitsym.service shop.service jit.service\n' >$units/default.target
        mkdir $units/jitsym.service.d
        printf '[Service]\nStandardOutput=null\nStandardError=file:/log\n' >$units/jitsym.service.d/log.conf
        ln -sf /dev/null $units/systemd-journald.socket; rm -rf root/lib/systemd/system-generators"#;
    let container = crate::runc::Container {
        cgroup: (&group, "machine"),
        files,
        arguments: &[
            "/usr/bin/env",
            "SYSTEMD_UNIT_PATH=/units",
            "/lib/systemd/systemd",
        ],
        is_privileged: true,
    };
    let container = container.start(&lab);
    let row = receiver.await_row("its code", |row| row.frames[0].name == "hot_a");
    let keys = ["service.name", "systemd.unit.name"];
    assert_eq!(keys.map(|it| row.label(it)), ["shop", "shop.service"]);
    let mut names = row.frames.iter().map(|it| &it.name);
    assert!(names.any(|it| it.starts_with("node::Start")), "{row:?}");
    receiver.await_row("a private map's code", |row| row.frame("gen_00").is_some());
    let root = format!("/proc/{}/cwd/root", container.pid());
    let log = std::fs::read_to_string(format!("{root}/log")).unwrap();
    assert!(
        log.contains("pushing to") && !log.contains("warning:"),
        "{log}"
    );
    let state = std::fs::read_dir(format!("{root}/var/lib/jitsym"));
    assert_eq!(state.unwrap().count(), 1);
}
