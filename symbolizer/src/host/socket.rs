//! Connects to a Unix socket in a directory that another user controls.

use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::open::own_link;
use crate::units::Pid;

/// Connects to the socket `name`, which must be no link and have `listener` at its far end.
/// Connecting, and each later read and write, waits for at most `limit`.
pub(crate) fn connect(
    directory: &OwnedFd,
    name: &str,
    listener: Pid,
    limit: Duration,
) -> io::Result<UnixStream> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let reference = rustix::fs::openat(directory, name, flags, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&reference)?.st_mode) != FileType::Socket {
        return Err(io::Error::other("it is not a socket"));
    }
    // The standard library can set a time-out only after it has connected.
    let socket = net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    );
    let stream = UnixStream::from(socket?);
    stream.set_write_timeout(Some(limit))?;
    stream.set_read_timeout(Some(limit))?;
    net::connect(&stream, &SocketAddrUnix::new(own_link(&reference))?)?;
    if peer(&stream)? != listener {
        return Err(io::Error::other("another process listens on it"));
    }
    Ok(stream)
}

/// The process that listens, or 0 if it is outside jitsym's pid namespace, which rustix cannot say.
fn peer(stream: &UnixStream) -> io::Result<Pid> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are a valid `ucred`.
    let result = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    };
    match result {
        0 => Ok(Pid(peer.pid.cast_unsigned())),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn only_the_socket_itself_with_the_right_listener_will_do() {
        let folder = tempfile::tempdir().unwrap();
        let _listener = UnixListener::bind(folder.path().join("socket")).unwrap();
        std::os::unix::fs::symlink("socket", folder.path().join("link")).unwrap();
        let directory = OwnedFd::from(std::fs::File::open(folder.path()).unwrap());
        let refusal = |name, pid| {
            let connected = connect(&directory, name, Pid(pid), Duration::from_secs(600));
            connected.err().map(|error| error.to_string())
        };
        let own = std::process::id();
        assert_eq!(refusal("socket", own), None);
        assert_eq!(refusal("link", own).unwrap(), "it is not a socket");
        let wrong_peer = refusal("socket", own + 1).unwrap();
        assert_eq!(wrong_peer, "another process listens on it");
    }
}
