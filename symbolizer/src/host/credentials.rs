//! Acting with a profiled process's rights to files, in place of root's.

use std::io;

use rustix::fs::{Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::file_state::FileState;
use super::proc;
use super::proxy::Principal;

/// The capabilities that let a process read what the file's mode forbids.
const OVERRIDES: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::DAC_READ_SEARCH);

/// Ids are as jitsym's user namespace sees them.
#[derive(Clone, Debug)]
pub(super) struct Credentials {
    /// Real, effective, saved and filesystem.
    uids: [u32; 4],
    gid: u32,
    groups: Vec<u32>,
    overrides: CapabilitySet,
    namespace_root: Option<u32>,
}

impl Credentials {
    pub(super) fn parse(status: &str, uid_map: &str, in_own_user_namespace: bool) -> Option<Self> {
        let numbers = |key| proc::values(status, key).filter_map(|word| word.parse::<u32>().ok());
        let effective = u64::from_str_radix(proc::values(status, "CapEff").next()?, 16).ok()?;
        // Capabilities in another user namespace say nothing about files outside it.
        let effective =
            CapabilitySet::from_bits_truncate(if in_own_user_namespace { effective } else { 0 });
        Some(Self {
            uids: numbers("Uid").collect::<Vec<_>>().try_into().ok()?,
            gid: numbers("Gid").next_back()?,
            groups: numbers("Groups").collect(),
            overrides: effective & OVERRIDES,
            namespace_root: proc::namespace_root(uid_map),
        })
    }

    pub(super) fn uid(&self) -> u32 {
        self.uids[3]
    }

    pub(super) fn principal(&self, namespaces: [u64; 2]) -> Principal {
        Principal {
            uid: self.uid(),
            gid: self.gid,
            groups: self.groups.clone(),
            namespaces,
        }
    }

    /// Whether `owner` is this process's user, or root inside or outside its container.
    pub(super) fn trusts(&self, owner: u32) -> bool {
        owner == 0 || self.uids.contains(&owner) || self.namespace_root == Some(owner)
    }

    /// Whether the mode alone lets these credentials read a file.
    pub(super) fn mode_allows_reading(&self, file: &FileState) -> bool {
        let read_bit = if file.owner == self.uid() {
            0o400
        } else if file.group == self.gid || self.groups.contains(&file.group) {
            0o040
        } else {
            0o004
        };
        file.mode & read_bit != 0 || !self.overrides.is_empty()
    }

    /// Gives this thread these rights to files until the guard is dropped. It fails if jitsym lacks
    /// CAP_SETUID or CAP_SETGID.
    pub(super) fn assume(&self) -> io::Result<Assumed> {
        let capabilities = rustix::thread::capabilities(None)?;
        if !capabilities
            .effective
            .contains(CapabilitySet::SETUID | CapabilitySet::SETGID)
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let groups = rustix::process::getgroups()?;
        self.take_groups()?;
        let (uid, gid) = set_file_ids(self.uid(), self.gid);
        let guard = Assumed {
            uid,
            gid,
            groups,
            capabilities,
        };
        self.limit_overrides(capabilities)?;
        Ok(guard)
    }

    /// Runs `work` as this user and group, which the far end of a socket then sees too.
    ///
    /// It gets a thread that ends with it, so no right has to be taken back. The thread's real and
    /// saved ids stay, which keeps the user from signalling or tracing it.
    pub(super) fn act<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let (uid, gid) = (Uid::from_raw(self.uid()), Gid::from_raw(self.gid));
        let as_user = || {
            if (rustix::process::geteuid(), rustix::process::getegid()) != (uid, gid) {
                self.take_groups()?;
                rustix::thread::set_thread_res_gid(None, gid, None)?;
                rustix::thread::set_thread_res_uid(None, uid, None)?;
            }
            self.limit_overrides(rustix::thread::capabilities(None)?)?;
            Ok(work())
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, as_user)?;
            let result = thread.join();
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn take_groups(&self) -> rustix::io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        rustix::thread::set_thread_groups(&groups)
    }

    /// Gives this thread `own`, less the rights to files that the process lacks.
    fn limit_overrides(&self, own: CapabilitySets) -> rustix::io::Result<()> {
        let effective = (own.effective - OVERRIDES) | (own.effective & self.overrides);
        rustix::thread::set_capabilities(None, CapabilitySets { effective, ..own })
    }
}

/// Sets this thread's filesystem ids, and returns the old ones.
fn set_file_ids(uid: u32, gid: u32) -> (u32, u32) {
    // SAFETY: neither call touches memory, and libc applies neither to other threads.
    unsafe {
        (
            libc::setfsuid(uid).cast_unsigned(),
            libc::setfsgid(gid).cast_unsigned(),
        )
    }
}

/// The thread's own rights, which dropping it restores.
pub(super) struct Assumed {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    capabilities: CapabilitySets,
}

impl Drop for Assumed {
    fn drop(&mut self) {
        set_file_ids(self.uid, self.gid);
        // CAP_SETGID and the permitted set were kept, so neither can be refused.
        let _ = rustix::thread::set_capabilities(None, self.capabilities);
        let _ = rustix::thread::set_thread_groups(&self.groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str =
        "Uid:\t1000\t1000\t1000\t1000\nGid:\t5\t5\t5\t5\nGroups:\t7 8\nCapEff:\t0000000000000002\n";

    #[test]
    fn only_its_user_and_root_are_trusted() {
        let credentials = Credentials::parse(STATUS, "  0 100000 65536\n", false).unwrap();
        assert!(
            [0, 1000, 100_000]
                .iter()
                .all(|&owner| credentials.trusts(owner))
        );
        assert!(!credentials.trusts(1001));
    }

    #[test]
    fn a_container_s_capabilities_open_nothing() {
        let mut file = FileState::default();
        (file.owner, file.group, file.mode) = (0, 0, 0o640);
        assert!(
            Credentials::parse(STATUS, "", true)
                .unwrap()
                .mode_allows_reading(&file)
        );
        let contained = Credentials::parse(STATUS, "", false).unwrap();
        assert!(!contained.mode_allows_reading(&file));
        file.group = 8;
        assert!(contained.mode_allows_reading(&file));
    }
}
