//! The user on whose behalf jitsym runs.

use std::ffi::CStr;

/// Whoever ran jitsym through sudo.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InvokingUser {
    pub uid: u32,
    pub gid: u32,
}

impl InvokingUser {
    pub(crate) fn find() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        let user = Self {
            uid: id("SUDO_UID")?,
            gid: id("SUDO_GID")?,
        };
        (rustix::process::geteuid().is_root() && user.uid != 0).then_some(user)
    }

    /// The user's name, home directory and groups, as far as the user database knows them.
    pub(crate) fn account(self) -> Option<(String, String, Vec<libc::gid_t>)> {
        let (mut entry, mut text, mut found) = (
            std::mem::MaybeUninit::uninit(),
            [0; 4096],
            std::ptr::null_mut(),
        );
        let (mut groups, mut count) = (vec![0; 1024], 1024);
        // SAFETY: each buffer has the stated size. The entry's strings lie in `text`, and are read
        // only if the entry was found.
        unsafe {
            libc::getpwuid_r(
                self.uid,
                entry.as_mut_ptr(),
                text.as_mut_ptr(),
                text.len(),
                &raw mut found,
            );
            let entry = found.as_ref()?;
            libc::getgrouplist(entry.pw_name, self.gid, groups.as_mut_ptr(), &raw mut count);
            groups.truncate(count.max(0) as usize);
            let text = |field| CStr::from_ptr(field).to_string_lossy().into_owned();
            Some((text(entry.pw_name), text(entry.pw_dir), groups))
        }
    }
}

/// Whether what `owner` has put in a shared directory can be taken as the user's own doing.
pub(crate) fn is_trusted(owner: u32) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&owner)
        || InvokingUser::find().is_some_and(|user| user.uid == owner)
}
