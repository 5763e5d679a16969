//! How a static binary looks up users and hosts.

/// A static glibc would load the modules that /etc/nsswitch.conf lists, and crash in them. Even finding the
/// home directory may ask those. This must come before any thread.
pub(crate) fn use_only_built_in() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    let accounts = [c"passwd", c"group", c"initgroups"].map(|it| (it, c"files"));
    for (database, services) in accounts.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both are C strings, and there is no other thread.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
