//! Management datagrams and their addresses.

use mad::{COMMON_HEADER_SIZE, DirectedPath, Layout, MAD_SIZE, Packet, class};

use crate::{Error, refused};

/// The other end of a MAD. The MAD's class chooses between QP0 and QP1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(mad::Address);

impl Address {
    /// The port with this LID, on service level 0, in the partition at index 0 of our P_Key table.
    pub fn from_lid(lid: u16) -> Self {
        Self(mad::Address::qp1(lid))
    }

    /// For a MAD made by [`Mad::directed`], which carries its own route.
    pub fn directed() -> Self {
        Self(mad::Address::DIRECTED)
    }

    /// The same port, on another service level.
    #[must_use]
    pub fn with_sl(self, sl: u8) -> Self {
        Self(mad::Address { sl, ..self.0 })
    }

    /// The same port, in the partition at this index of our P_Key table.
    #[must_use]
    pub fn with_pkey_index(self, pkey_index: u16) -> Self {
        Self(mad::Address { pkey_index, ..self.0 })
    }

    /// The other end's LID; 0xffff on a directed route.
    pub fn lid(&self) -> u16 {
        self.0.lid
    }

    pub(crate) fn of_peer(peer: mad::Address) -> Self {
        Self(peer)
    }

    pub(crate) fn for_class(&self, class: u8) -> mad::Address {
        match class::is_subnet_management(class) {
            true => mad::Address { qp: 0, qkey: 0, ..self.0 },
            false => mad::Address { qp: self.0.qp.max(1), qkey: mad::QP1_QKEY, ..self.0 },
        }
    }
}

/// A management class with its version, and for classes 0x30 to 0x4f the vendor's OUI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub(crate) id: u8,
    pub(crate) version: u8,
    pub(crate) oui: u32,
}

impl Class {
    /// Such as `Class::new(0x03, 2)` for subnet administration.
    pub const fn new(id: u8, version: u8) -> Self {
        Self { id, version, oui: 0 }
    }

    /// Only classes 0x30 to 0x4f carry an OUI; others ignore it.
    #[must_use]
    pub fn with_oui(self, oui: u32) -> Self {
        Self { oui: if class::has_oui(self.id) { oui & 0xff_ffff } else { 0 }, ..self }
    }
}

/// One MAD, or a whole RMPP message: the first segment's headers, then all the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub(crate) Vec<u8>);

impl Mad {
    /// A request whose attribute is all zeros.
    pub fn new(class: Class, method: u8, attribute: u16, modifier: u32) -> Self {
        let packet = Packet::request(class.id, method, attribute, modifier).with_class_version(class.version);
        Self(if class::has_oui(class.id) { packet.with_oui(class.oui) } else { packet }.0.into())
    }

    /// A subnet-management request that leaves each node by the next port of `path`. It needs no subnet manager.
    /// An empty path reaches our own port.
    pub fn directed(path: &[u8], method: u8, attribute: u16, modifier: u32) -> Result<Self, Error> {
        let path = DirectedPath::from_ports(path).ok_or_else(|| refused("a directed route has 63 hops at most"))?;
        Ok(Self(Packet::directed(method, attribute, modifier, &path).0.into()))
    }

    /// Bytes as they go on the wire, for header fields that have no method here.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        if bytes.len() < COMMON_HEADER_SIZE {
            return Err(refused(format!("a MAD has at least 24 bytes, not {}", bytes.len())));
        }
        Ok(Self(bytes))
    }

    /// The bytes as they go on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The class, its version and any OUI.
    pub fn class(&self) -> Class {
        let headers = self.headers();
        Class::new(headers.class(), headers.class_version()).with_oui(headers.oui())
    }

    /// With bit 7 set in a response.
    pub fn method(&self) -> u8 {
        self.headers().method()
    }

    /// The attribute's id.
    pub fn attribute(&self) -> u16 {
        self.headers().attribute()
    }

    /// The attribute's modifier.
    pub fn modifier(&self) -> u32 {
        self.headers().modifier()
    }

    /// Zero for success. A directed route's direction bit is left out.
    pub fn status(&self) -> u16 {
        self.headers().status()
    }

    /// What follows the class's headers. In a single MAD it is padded with zeros.
    pub fn data(&self) -> &[u8] {
        let class = self.headers().class();
        let end = if class::is_subnet_management(class) { 128 } else { usize::MAX };
        self.0.get(class::data_offset(class)..end.min(self.0.len())).unwrap_or_default()
    }

    /// Replaces the data. What does not fit in one MAD goes by RMPP; it is refused if the class has none.
    pub fn with_data(self, data: &[u8]) -> Result<Self, Error> {
        let mut headers = self.headers();
        let (class, room) = (headers.class(), headers.data().len());
        if data.len() > room && !class::has_rmpp(class) {
            return Err(refused(format!("class {class:#04x} carries {room} bytes at most, not {}", data.len())));
        }
        if data.len() > room || headers.is_rmpp() {
            let headers = headers.with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true);
            return Ok(Self([&headers.0[..MAD_SIZE - room], data].concat()));
        }
        headers.data_mut().fill(0);
        headers.data_mut()[..data.len()].copy_from_slice(data);
        Ok(Self(headers.0.into()))
    }

    /// The response to this request, with the same data until [`with_data`](Self::with_data) replaces it.
    #[must_use]
    pub fn into_response(mut self, status: u16) -> Self {
        let response = self.headers().into_response(status);
        self.0[..COMMON_HEADER_SIZE].copy_from_slice(&response.0[..COMMON_HEADER_SIZE]);
        self
    }

    pub(crate) fn headers(&self) -> Packet {
        Packet::from_bytes(&self.0)
    }
}
