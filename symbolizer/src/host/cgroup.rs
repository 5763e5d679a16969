//! What a process's cgroups tell of its container, its pod and its systemd unit.

use crate::profile::Deployment;

/// `text` is that of /proc/PID/cgroup. Under version 1, only some of its lines have the whole path.
pub(super) fn deployment(text: &str) -> Deployment {
    let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let found = paths.map(of_path);
    let best = found.max_by_key(|it| [&it.container, &it.pod, &it.unit].map(Option::is_some));
    best.unwrap_or_default()
}

/// The innermost of each counts.
fn of_path(path: &str) -> Deployment {
    let (mut found, mut parent) = (Deployment::default(), "");
    for name in path.split('/') {
        found.pod = pod(name).or(found.pod);
        if let Some(container) = container(parent, name) {
            // The unit that holds a container is its engine's.
            (found.container, found.unit) = (Some(container), None);
        } else {
            found.unit = unit(name).or(found.unit);
        }
        parent = name;
    }
    found
}

fn container(parent: &str, name: &str) -> Option<String> {
    // Docker, Podman, containerd and CRI-O have 64 hex digits. conmon watches a container from outside.
    let mut words = name.split(|c: char| !c.is_ascii_hexdigit());
    let id = words.find(|word| word.len() == 64 && !name.contains("conmon"));
    // LXC, Incus and systemd-nspawn have names.
    let between = |start, end| parent.strip_prefix(start)?.strip_suffix(end);
    let named = match (parent, name) {
        ("lxc" | "lxc.payload", _) => Some(name),
        (_, "payload") => between("systemd-nspawn@", ".service")
            .or(between("machine-", ".scope"))
            .or(between("", ".scope")),
        _ => name.strip_prefix("lxc.payload."),
    };
    Some(id.or(named)?.replace(r"\x2d", "-"))
}

/// A user's manager is no service. Nor is the name that systemd makes up for one command, and the
/// instance that it makes up for one connection or one crash is left out.
fn unit(name: &str) -> Option<String> {
    let stem = name.strip_suffix(".service")?;
    let is_serial =
        |it: &str| it.contains(|c: char| c.is_ascii_digit()) && it.starts_with(['u', 'r', 'p']);
    let is_made_up =
        |it: &str| it.contains(':') || it.contains('-') && !it.contains(char::is_alphabetic);
    match stem.split_once('@') {
        Some(("user", _)) => None,
        Some((template, instance)) if is_made_up(instance) => Some(format!("{template}@.service")),
        _ if stem.strip_prefix("run-").is_some_and(is_serial) => None,
        _ => Some(name.into()),
    }
}

/// The kubelet writes `pod` and the uid, and under systemd turns its dashes into underscores.
fn pod(name: &str) -> Option<String> {
    let mut words = name.split(['.', ':']).next()?.rsplit("pod");
    let uid = words.next().filter(|_| words.next().is_some())?;
    let digits = uid.replace(['-', '_'], "");
    (digits.len() == 32 && digits.bytes().all(|it| it.is_ascii_hexdigit()))
        .then(|| uid.replace('_', "-"))
}

#[cfg(test)]
#[test]
fn each_engines_paths_are_read() {
    let (id, uid) = (
        "0123456789abcdef".repeat(4),
        "5b2e9c1a-7d3f-4e60-9a8b-0c1d2e3f4a5b",
    );
    // The path, and then the container, the pod and the unit.
    let table = r"
        /user.slice/user-0.slice/session-3.scope - - -
        /user.slice/user-7.slice/user@7.service/app.slice/x.scope - - -
        /user.slice/user-7.slice/user@7.service/app.slice/sync.service - - sync.service
        /system.slice/system-postgresql.slice/postgresql@15-main.service/sub - - postgresql@15-main.service
        /system.slice/sshd@12-10.0.0.1:22-10.0.0.2:5000.service - - sshd@.service
        /system.slice/systemd-coredump@0-4242-0.service - - systemd-coredump@.service
        /system.slice/run-u123.service - - -
        /system.slice/run-reports.service - - run-reports.service
        /system.slice/docker-ID.scope ID - -
        /docker/OTHER/kubepods/besteffort/podUID/ID ID UID -
        /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope ID UID -
        /../../kubepods-podU_ID.slice/crio-ID.scope/container ID UID -
        /system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID ID UID -
        /kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope - UID -
        /machine.slice/libpod-conmon-ID.scope - - -
        /machine.slice/libpod-ID.scope/container/system.slice/cron.service ID - cron.service
        /lxc.payload.web-1/system.slice/nginx.service web-1 - nginx.service
        /lxc.monitor.web-1 - - -
        /lxc/101/ns/init.scope 101 - -
        /machine.slice/systemd-nspawn@db.service/payload db - -
        /machine.slice/systemd-nspawn@db.service/supervisor - - systemd-nspawn@db.service
        /machine.slice/machine-my\x2ddb.scope/payload/init.scope my-db - -
        /machine.slice/machine-qemu\x2d1\x2dvm.scope/libvirt/vcpu0 - - -";
    for row in table.lines().skip(1) {
        let row = row.replace("U_ID", &uid.replace('-', "_"));
        let row = row.replace("UID", uid).replace("ID", &id);
        let row = row.replace("OTHER", &"a".repeat(64));
        let words: Vec<_> = row.split_whitespace().collect();
        for text in ["0::PATH\n", "4:memory:PATH\n3:rdma:/\n0::/\n"] {
            let it = deployment(&text.replace("PATH", words[0]));
            let found = [it.container, it.pod, it.unit].map(|it| it.unwrap_or("-".into()));
            assert_eq!(found, words[1..], "{row}");
        }
    }
}
