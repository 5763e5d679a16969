//! Real containers, whose root is an overlay on this machine's.

use jitsym_tests::{Lab, Process};
use serde_json::{Value, json};

use crate::cgroup::Cgroup;

pub(crate) struct Container<'a> {
    /// The group that runc takes for the top of the hierarchy, and the container's path in it.
    pub cgroup: (&'a Cgroup, &'a str),
    /// A script that puts files into `root/`.
    pub files: &'a str,
    pub arguments: &'a [&'a str],
    /// It has root's capabilities and may change its own cgroups, as a system's first process needs.
    pub is_privileged: bool,
}

impl Container<'_> {
    /// The lab must be isolated, so that the container ends with it. The network is the lab's.
    pub(crate) fn start(&self, lab: &Lab) -> Process {
        lab.shell("runc spec");
        let text = std::fs::read_to_string(lab.path("config.json")).expect("runc has written it");
        let mut config: Value = serde_json::from_str(&text).expect("it is JSON");
        config["root"] = json!({"path": "root"});
        config["process"]["terminal"] = false.into();
        config["process"]["args"] = self.arguments.into();
        config["linux"]["cgroupsPath"] = format!("/{}", self.cgroup.1).into();
        let kinds = ["pid", "ipc", "uts", "mount", "cgroup"];
        config["linux"]["namespaces"] = kinds.map(|it| json!({"type": it})).into();
        let mounts = config["mounts"].as_array_mut().expect("it has mounts");
        mounts.retain(|it| it["type"] != "cgroup");
        if self.is_privileged {
            mounts.push(
                json!({"destination": "/sys/fs/cgroup", "type": "cgroup2", "source": "none"}),
            );
            let names = "chown dac_override dac_read_search fowner kill setgid setuid setpcap \
                         sys_ptrace sys_admin sys_chroot mknod syslog perfmon bpf";
            let names = names
                .split(' ')
                .map(|it| format!("CAP_{}", it.to_uppercase()));
            let all = Vec::from_iter(names);
            let process = &mut config["process"];
            process["capabilities"] = json!({"bounding": all, "effective": all, "permitted": all});
            process["noNewPrivileges"] = false.into();
            process["env"] = json!(["container=runc"]);
        }
        lab.write("config.json", config.to_string());
        // Under a hierarchy of version 1, runc would make groups outside the test's own.
        let script = format!(
            "mkdir layer root; mount -t tmpfs none layer; mkdir layer/upper layer/work
            mount -t overlay -o lowerdir=/,upperdir=layer/upper,workdir=layer/work none root
            {}
            mount --bind {} /sys/fs/cgroup
            exec runc --root layer/state run --no-new-keyring test",
            self.files,
            self.cgroup.0.path()
        );
        lab.spawn(
            lab.command("unshare")
                .args(["--mount", "sh", "-ec", &script]),
        )
    }
}
