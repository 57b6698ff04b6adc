//! A TAP interface: a network interface of the host whose frames a process carries.
#![allow(unsafe_code, reason = "ioctl is a foreign function")]

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
#[cfg(target_os = "linux")]
use {nix::errno::Errno, std::os::fd::AsRawFd};

/// The interface is down until the host brings it up, and goes when this is dropped.
pub struct Tap {
    file: File,
    name: String,
}

fn open_device(path: &str) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

impl Tap {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length of the next frame that the host sends, if there is one. A longer one than `frame` is cut short.
    pub fn read(&self, frame: &mut [u8]) -> io::Result<Option<usize>> {
        match (&self.file).read(frame) {
            // FreeBSD answers so while the interface is down.
            Err(error) if error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::EHOSTDOWN) => {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Gives a frame to the host, which drops it if the interface is down.
    pub fn write(&self, frame: &[u8]) {
        let _ = (&self.file).write(frame);
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Linux Documentation/networking/tuntap.rst.
#[cfg(target_os = "linux")]
impl Tap {
    pub fn create(name: &str, mac: [u8; 6]) -> io::Result<Self> {
        Self::with_flags(name, mac, 0)
    }

    /// Its frames start with a `virtio_net_hdr`. The host leaves their checksums, and cutting TCP into packets, to us.
    pub fn create_with_offloads(name: &str, mac: [u8; 6]) -> io::Result<Self> {
        let tap = Self::with_flags(name, mac, libc::IFF_VNET_HDR)?;
        let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6);
        // SAFETY: the request takes a number.
        Errno::result(unsafe { libc::ioctl(tap.file.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) })?;
        Ok(tap)
    }

    /// It fails once the interface has been renamed, or moved to another namespace.
    pub fn set_mtu(&self, mtu: usize) -> io::Result<()> {
        let (socket, mut request) = (std::os::unix::net::UnixDatagram::unbound()?, self.named_request());
        request.ifr_ifru.ifru_mtu = mtu as _;
        // SAFETY: the request reads an `ifreq`.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFMTU as _, &request) })?;
        Ok(())
    }

    fn named_request(&self) -> libc::ifreq {
        // SAFETY: an `ifreq` is integers and pointers, for which zero is valid.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name.iter_mut().zip(self.name.bytes()).for_each(|(to, byte)| *to = byte as _);
        request
    }

    fn with_flags(name: &str, mac: [u8; 6], flags: libc::c_int) -> io::Result<Self> {
        if name.len() >= libc::IFNAMSIZ {
            return Err(io::Error::other("the name is too long for an interface"));
        }
        let tap = Self { file: open_device("/dev/net/tun")?, name: name.into() };
        let mut request = tap.named_request();
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | flags) as _;
        // SAFETY: the request reads and writes an `ifreq`.
        unsafe { tap.request(libc::TUNSETIFF, &mut request) }?;
        let sa_data = std::array::from_fn(|index| mac.get(index).map_or(0, |&byte| byte as _));
        request.ifr_ifru.ifru_hwaddr = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data };
        // SAFETY: the request reads an `ifreq`.
        unsafe { tap.request(libc::SIOCSIFHWADDR as _, &mut request) }?;
        Ok(tap)
    }

    /// Tells the host whether the port has link.
    pub fn set_carrier(&self, has_link: bool) -> io::Result<()> {
        // SAFETY: the request reads an int.
        unsafe { self.request(libc::TUNSETCARRIER, &mut libc::c_int::from(has_link)) }
    }

    /// # Safety
    ///
    /// `T` must be what the request takes.
    unsafe fn request<T>(&self, number: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the caller vouches for the argument.
        Errno::result(unsafe { libc::ioctl(self.file.as_raw_fd(), number, std::ptr::from_mut(argument)) })?;
        Ok(())
    }
}

#[cfg(target_os = "freebsd")]
fn ifconfig(arguments: &[&str]) -> io::Result<String> {
    let output = std::process::Command::new("/sbin/ifconfig").args(arguments).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

/// FreeBSD's tap(4).
#[cfg(target_os = "freebsd")]
impl Tap {
    pub fn create(name: &str, mac: [u8; 6]) -> io::Result<Self> {
        let unit = ifconfig(&["tap", "create"])?;
        let mut tap = Self { file: open_device(&format!("/dev/{unit}"))?, name: unit };
        ifconfig(&[&tap.name, "ether", &mac.map(|byte| format!("{byte:02x}")).join(":")])?;
        tap.name = ifconfig(&[&tap.name, "name", name]).map(|_| name.into())?;
        Ok(tap)
    }

    pub fn create_with_offloads(_name: &str, _mac: [u8; 6]) -> io::Result<Self> {
        Err(io::Error::new(ErrorKind::Unsupported, "our IPoIB is for Linux alone"))
    }

    pub fn set_mtu(&self, mtu: usize) -> io::Result<()> {
        ifconfig(&[&self.name, "mtu", &mtu.to_string()]).map(drop)
    }

    /// The interface has link for as long as its device is open.
    pub fn set_carrier(&self, _has_link: bool) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "freebsd")]
impl Drop for Tap {
    fn drop(&mut self) {
        // Destroying the interface waits for its device to be closed.
        let closed = File::open("/dev/null").map(|null| self.file = null);
        if let Err(error) = closed.and_then(|()| ifconfig(&[&self.name, "destroy"])) {
            tracing::warn!("cannot remove {}: {error}", self.name);
        }
    }
}
