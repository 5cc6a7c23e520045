//! Lets the runtime wait on a socket of any family, which tokio offers only as an unsafe call.

#![allow(unsafe_code)]

use socket2::Socket;
use tokio::io::{Interest, unix::AsyncFd};

pub(super) fn readable(socket: Socket) -> std::io::Result<AsyncFd<Socket>> {
    socket.set_nonblocking(true)?;
    // SAFETY: a `Socket` owns its descriptor, and nothing here replaces the one inside the `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
