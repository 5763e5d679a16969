//! Messages between jitsym and its helper processes. Each may carry a descriptor.

use std::io::{self, IoSlice, IoSliceMut, Read as _};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A helper reads other users' files, so what it says is trusted no more than they are.
const MAX_MESSAGE_BYTES: u32 = 16 << 20;
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((Self(one), Self(other)))
    }

    /// A call that then waits longer fails with [`io::ErrorKind::WouldBlock`].
    pub(crate) fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout))?;
        self.0.set_write_timeout(Some(timeout))
    }

    /// Tells the other end that nothing more will come.
    pub(super) fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    pub(crate) fn send(
        &self,
        message: &impl Serialize,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let bytes = [&length.to_le_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let parts = [IoSlice::new(rest)];
            let send = || rustix::net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL);
            rest = &rest[retry_on_intr(send)?..];
            control.clear();
        }
        Ok(())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); ONE_DESCRIPTOR]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(&mut length)];
            rustix::net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let length @ ..=MAX_MESSAGE_BYTES = u32::from_le_bytes(length) else {
            return Err(io::ErrorKind::FileTooLarge.into());
        };
        let mut body = vec![0; length as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, file))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

#[cfg(test)]
#[test]
fn a_descriptor_stays_with_its_message_and_a_huge_one_is_refused() {
    let (one, other) = Channel::pair().unwrap();
    let file = tempfile::tempfile().unwrap();
    one.send(&"first", None).unwrap();
    one.send(&"second", Some(file.as_fd())).unwrap();
    let received = [(); 2].map(|()| other.receive::<String>().unwrap());
    let received = received.map(|(text, file)| (text, file.is_some()));
    assert_eq!(received, [("first".into(), false), ("second".into(), true)]);

    io::Write::write_all(&mut &one.0, &u32::MAX.to_le_bytes()).unwrap();
    let error = other.receive::<String>().unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
}
