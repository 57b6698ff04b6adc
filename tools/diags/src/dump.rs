//! Attributes as stock text and as JSON, derived from their field declarations.
//!
//! The wording is that of rdma-core libibmad/dump.c, misspellings included, because scripts match it.

use std::net::Ipv6Addr;

use fabric::query::Target;
use mad::attr::{PortInfo, mtu_bytes};
use mad::{Field, Layout, Show, Width};
use serde_json::{Value, json};

const WIDTHS: &[&str] = &["1X", "4X", "8X", "12X", "2X"];
const SPEEDS: &[&str] = &["2.5 Gbps", "5.0 Gbps", "10.0 Gbps"];
const EXTENDED_SPEEDS: &[&str] = &["14.0625 Gbps", "25.78125 Gbps", "53.125 Gbps", "106.25 Gbps"];
const PORT_STATES: &[&str] = &["NoChange", "Down", "Initialize", "Armed", "Active"];
const PHYSICAL_STATES: &[&str] = &[
    "NoChange",
    "Sleep",
    "Polling",
    "Disabled",
    "PortConfigurationTraining",
    "LinkUp",
    "LinkErrorRecovery",
    "PhyTest",
];
const VLS: &[&str] = &["No change", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"];

/// By bit, from bit 0.
const CAPABILITIES: [&str; 32] = [
    "",
    "IsSM",
    "IsNoticeSupported",
    "IsTrapSupported",
    "IsOptionalIPDSupported",
    "IsAutomaticMigrationSupported",
    "IsSLMappingSupported",
    "IsMKeyNVRAM",
    "IsPKeyNVRAM",
    "IsLedInfoSupported",
    "IsSMdisabled",
    "IsSystemImageGUIDsupported",
    "IsPkeySwitchExternalPortTrapSupported",
    "",
    "IsExtendedSpeedsSupported",
    "IsCapabilityMask2Supported",
    "IsCommunicatonManagementSupported",
    "IsSNMPTunnelingSupported",
    "IsReinitSupported",
    "IsDeviceManagementSupported",
    "IsVendorClassSupported",
    "IsDRNoticeSupported",
    "IsCapabilityMaskNoticeSupported",
    "IsBootManagementSupported",
    "IsLinkRoundTripLatencySupported",
    "IsClientRegistrationSupported",
    "IsOtherLocalChangesNoticeSupported",
    "IsLinkSpeedWidthPairsTableSupported",
    "IsVendorSpecificMadsTableSupported",
    "IsMcastPkeyTrapSuppressionSupported",
    "IsMulticastFDBTopSupported",
    "IsHierarchyInfoSupported",
];
const CAPABILITIES_2: [&str; 11] = [
    "IsSetNodeDescriptionSupported",
    "IsPortInfoExtendedSupported",
    "IsVirtualizationSupported",
    "IsSwitchPortStateTableSupported",
    "IsLinkWidth2xSupported",
    "IsLinkSpeedHDRSupported",
    "IsMKeyProtectBitsExtSupported",
    "IsEnhancedTrap128Supported",
    "IsPartitionTopSupported",
    "IsEnhancedQoSArbiterSupported",
    "IsLinkSpeedNDRSupported",
];

/// A label, dots up to column 33, and a value.
pub fn line(label: &str, value: &str) -> String {
    format!("{:.<33}{value}\n", format!("{label}:"))
}

/// A line for each field.
pub fn text<'a>(fields: impl IntoIterator<Item = &'a Field>, data: &[u8]) -> String {
    fields.into_iter().map(|field| line(field.label, &value(field, data))).collect()
}

/// A line for each field of a layout.
pub fn text_of<L: Layout>(layout: &L) -> String {
    text(L::FIELDS, layout.as_bytes())
}

/// The line of one field of PortInfo, with the M_Key hidden unless it was asked for.
pub fn port_info_line(field: &Field, info: &PortInfo, show_keys: bool) -> String {
    if field.name == "m_key" && !show_keys {
        return line(field.label, "<not displayed>");
    }
    text([field], &info.0)
}

/// PortInfo, without the fields for XDR that infiniband-diags 44 does not print.
pub fn port_info_text(info: &PortInfo, show_keys: bool, indent: &str) -> String {
    let known = PortInfo::FIELDS.iter().filter(|field| !field.name.starts_with("speed_ext2"));
    known.map(|field| indent.to_owned() + &port_info_line(field, info, show_keys)).collect()
}

pub fn port_info_json(info: &PortInfo, show_keys: bool) -> Value {
    let mut json = json_of(info);
    if !show_keys {
        json["m_key"] = Value::Null;
    }
    json
}

/// An object keyed by the fields' names. Codes appear in stock's words, and GUIDs, keys and GIDs as strings.
pub fn json<'a>(fields: impl IntoIterator<Item = &'a Field>, data: &[u8]) -> Value {
    let json_value = |field: &Field| match field.show {
        Show::Decimal if field.width == 1 => Value::from(field.number(data) != 0),
        Show::Hex if field.width > 32 => value(field, data).into(),
        Show::Decimal | Show::Hex | Show::CapabilityMask | Show::CapabilityMask2 => field.number(data).into(),
        _ => match <[u8; 16]>::try_from(field.bytes(data)) {
            Ok(gid) => Ipv6Addr::from(gid).to_string().into(),
            Err(_) => value(field, data).into(),
        },
    };
    fields.into_iter().map(|field| (field.name, json_value(field))).collect()
}

pub fn json_of<L: Layout>(layout: &L) -> Value {
    json(L::FIELDS, layout.as_bytes())
}

/// A GUID as JSON has it, since many readers round numbers above 2^53.
pub fn guid(guid: u64) -> String {
    format!("{guid:#018x}")
}

/// One field's value in stock's words.
pub fn value(field: &Field, data: &[u8]) -> String {
    match field.show {
        Show::Bytes => field.bytes(data).iter().map(|byte| format!("{byte:02x}")).collect(),
        Show::Hex => format!("0x{:01$x}", field.number(data), field.width.div_ceil(8) * 2),
        show => words(show, field.number(data)),
    }
}

/// A code in stock's words.
pub fn words(show: Show, code: impl Into<u64>) -> String {
    let code = code.into();
    let numbered =
        |names: &[&str]| names.get(code as usize).map_or_else(|| format!("?({code})"), |name| (*name).into());
    match (show, code) {
        (Show::Decimal | Show::Hex | Show::Bytes, _) => code.to_string(),
        (Show::NodeType, 1) => "Channel Adapter".into(),
        (Show::NodeType, 2) => "Switch".into(),
        (Show::NodeType, 3) => "Router".into(),
        (Show::NodeType, _) => format!("?({code})?"),
        (Show::CapabilityMask, _) => capabilities(&CAPABILITIES, code),
        (Show::CapabilityMask2, _) => capabilities(&CAPABILITIES_2, code),
        (Show::Width, _) => one_of(WIDTHS, code),
        (Show::WidthSupported, 0..32) if !is_standard_set_of_widths(code as u8) => {
            any_of(WIDTHS, code) + " (IBA extension)"
        }
        (Show::WidthSupported | Show::WidthEnabled, _) => any_of(WIDTHS, code),
        (Show::Speed, 0) => "Extended speed".into(),
        (Show::Speed, _) => one_of(SPEEDS, code),
        (Show::SpeedSupported | Show::SpeedEnabled, 0 | 2 | 4 | 6) => any_of(SPEEDS, code) + " (IBA extension)",
        (Show::SpeedSupported | Show::SpeedEnabled, _) => any_of(SPEEDS, code),
        (Show::ExtendedSpeed, 0) => "No Extended Speed".into(),
        (Show::ExtendedSpeed, _) => one_of(EXTENDED_SPEEDS, code),
        (Show::ExtendedSpeedSupported | Show::ExtendedSpeedEnabled, 0) => "0".into(),
        (Show::ExtendedSpeedEnabled, 30) => "Extended link speeds disabled".into(),
        (Show::ExtendedSpeedSupported | Show::ExtendedSpeedEnabled, _) => any_of(EXTENDED_SPEEDS, code),
        (Show::PortState, _) => numbered(PORT_STATES),
        (Show::PhysicalState, _) => numbered(PHYSICAL_STATES),
        (Show::LinkDownDefault, _) => numbered(&PHYSICAL_STATES[..3]),
        (Show::Mtu, 1..=5) => mtu_bytes(code as u8).to_string(),
        (Show::Mtu, _) | (Show::VlCap, 0) => numbered(&[]),
        (Show::VlCap | Show::OperationalVls, _) => numbered(VLS),
    }
}

/// 1X, then 4X if anything wider.
fn is_standard_set_of_widths(mask: u8) -> bool {
    let has = |width: Width| mask & width.code() != 0;
    has(Width::X1) && (has(Width::X4) || !(has(Width::X8) || has(Width::X12)))
}

fn set_bits<'a>(names: &'a [&'a str], mask: u64) -> impl Iterator<Item = &'a str> {
    names.iter().enumerate().filter(move |(bit, _)| mask >> bit & 1 != 0).map(|(_, name)| *name)
}

fn one_of(names: &[&str], mask: u64) -> String {
    any_of(if mask.is_power_of_two() { names } else { &[] }, mask)
}

fn any_of(names: &[&str], mask: u64) -> String {
    let mut parts: Vec<_> = set_bits(names, mask).map(String::from).collect();
    if mask == 0 || mask >> names.len() != 0 {
        parts.push(format!("undefined ({mask})"));
    }
    parts.join(" or ")
}

fn capabilities(names: &[&str], mask: u64) -> String {
    let named = set_bits(names, mask).filter(|name| !name.is_empty());
    named.fold(format!("{mask:#x}"), |text, name| text + "\n\t\t\t\t" + name)
}

/// A port's GID, written as an IPv6 address.
pub fn gid(prefix: u64, guid: u64) -> String {
    mad::sa::Gid::new(prefix, guid).to_string()
}

pub fn target(target: &Target) -> Value {
    let path = (target.lid == 0 || target.path.hops() > 0).then(|| target.path.to_string());
    json!({"lid": Some(target.lid).filter(|lid| *lid != 0), "path": path})
}
