//! Telling systemd how the service is doing, by the protocol of sd_notify(3).

use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Does nothing unless a service manager has asked.
pub fn notify(state: &str) {
    if let Ok(name) = std::env::var("NOTIFY_SOCKET")
        && let Err(error) = send(&name, state)
    {
        tracing::warn!("cannot tell the service manager at {name}: {error}");
    }
}

fn send(name: &str, state: &str) -> io::Result<()> {
    let address = match name.strip_prefix('@') {
        #[cfg(target_os = "linux")]
        Some(name) => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(std::time::Duration::from_secs(5)))?;
    socket.send_to_addr(state.as_bytes(), &address).map(drop)
}
