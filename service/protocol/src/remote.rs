//! The coding of the `mad` crate's types, for fields marked `#[serde(with = "remote")]`.
//!
//! These declarations only tell serde the fields; no value of them is ever made. The compiler checks them against the
//! real types, so a change there cannot alter the protocol unnoticed.

use mad::{
    Address, DeviceStatus, GlobalRoute, LinkLayer, NodeKind, PortState, PortStatus, Rate, Registration, Speed, Width,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A foreign type that has a coding here.
pub trait Remote: Sized {
    fn encode<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
    fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

pub fn serialize<S: Serializer>(value: &impl Remote, serializer: S) -> Result<S::Ok, S::Error> {
    value.encode(serializer)
}

pub fn deserialize<'de, T: Remote, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::decode(deserializer)
}

macro_rules! remote {
    ($($name:literal: $kind:ident $real:ident as $mirror:ident $body:tt)*) => {$(
        #[derive(Serialize, Deserialize)]
        #[serde(remote = $name)]
        $kind $mirror $body

        impl Remote for $real {
            fn encode<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $mirror::serialize(self, serializer)
            }
            fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $mirror::deserialize(deserializer)
            }
        }
    )*};
}

remote! {
    "GlobalRoute": struct GlobalRoute as GlobalRouteDef {
        gid: u128,
        gid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        flow_label: u32,
    }
    "Address": struct Address as AddressDef {
        lid: u16,
        qp: u32,
        qkey: u32,
        sl: u8,
        path_bits: u8,
        pkey_index: u16,
        #[serde(with = "crate::remote")]
        global: Option<GlobalRoute>,
    }
    "Registration": struct Registration as RegistrationDef {
        class: u8,
        class_version: u8,
        methods: u128,
        oui: u32,
        rmpp: bool,
    }
    "LinkLayer": enum LinkLayer as LinkLayerDef { InfiniBand, Ethernet }
    "NodeKind": enum NodeKind as NodeKindDef { Adapter, Switch, Router }
    "PortState": enum PortState as PortStateDef { Down, Init, Armed, Active }
    "Width": enum Width as WidthDef { X1, X2, X4, X8, X12 }
    "Speed": enum Speed as SpeedDef { Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr, Xdr }
    "Rate": struct Rate as RateDef {
        #[serde(with = "crate::remote")]
        width: Width,
        #[serde(with = "crate::remote")]
        speed: Speed,
    }
    "PortStatus": struct PortStatus as PortStatusDef {
        number: u8,
        #[serde(with = "crate::remote")]
        link_layer: LinkLayer,
        #[serde(with = "crate::remote")]
        state: PortState,
        physical_state: u8,
        #[serde(with = "crate::remote")]
        rate: Option<Rate>,
        lid: u16,
        lmc: u8,
        sm_lid: u16,
        sm_sl: u8,
        capability_mask: u32,
        gid_prefix: u64,
        guid: u64,
        pkeys: Vec<u16>,
    }
    "DeviceStatus": struct DeviceStatus as DeviceStatusDef {
        name: String,
        #[serde(with = "crate::remote")]
        kind: NodeKind,
        model: String,
        firmware_version: String,
        hardware_version: String,
        node_guid: u64,
        system_guid: u64,
        #[serde(with = "crate::remote")]
        ports: Vec<PortStatus>,
    }
}

// The items of an option or a list have no field to mark, so they are wrapped.

#[derive(Serialize)]
#[serde(bound = "")]
struct Borrowed<'a, T: Remote>(#[serde(serialize_with = "T::encode")] &'a T);

#[derive(Deserialize)]
#[serde(bound = "")]
struct Owned<T: Remote>(#[serde(with = "crate::remote")] T);

impl<T: Remote> Remote for Option<T> {
    fn encode<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Borrowed).serialize(serializer)
    }

    fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|Owned(value)| value))
    }
}

impl<T: Remote> Remote for Vec<T> {
    fn encode<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Borrowed))
    }

    fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|Owned(value)| value).collect())
    }
}
