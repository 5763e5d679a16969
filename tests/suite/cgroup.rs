//! Control groups for tests to put their processes in.

use std::fs;
use std::path::{Path, PathBuf};

use jitsym_tests::skip;

/// A new cgroup2 group beneath the tests' own. Declare it before its processes.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// Skips the test where no group can be made.
    pub(crate) fn new(name: &str) -> Option<Self> {
        let create = || {
            let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
            let mount = mounts
                .iter()
                .find(|at| at.join("cgroup.controllers").exists())?;
            let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
            let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
            let path = mount.join(own).join(name);
            fs::create_dir(&path).ok().map(|()| Self(path))
        };
        let group = create();
        if group.is_none() {
            skip("it needs a writable cgroup2 hierarchy");
        }
        group
    }

    pub(crate) fn path(&self) -> String {
        self.0.display().to_string()
    }

    /// The step that moves a test JIT into it.
    pub(crate) fn join_step(&self) -> String {
        format!("put {}/cgroup.procs 0", self.path().replace('\\', r"\x5c"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The processes of a pid namespace end a moment after the first.
        for _ in 0..100 {
            remove(&self.0);
            if !self.0.exists() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

/// With the groups that a container's runtime has left in it.
fn remove(group: &Path) {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    let below = entries.map(|it| it.path()).filter(|it| it.is_dir());
    below.for_each(|it| remove(&it));
    let _ = fs::remove_dir(group);
}
