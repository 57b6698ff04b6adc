//! The ways in which a field is printed.

/// How a text dump presents a field's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Show {
    Decimal,
    Hex,
    Bytes,
    NodeType,
    CapabilityMask,
    CapabilityMask2,
    Width,
    WidthSupported,
    WidthEnabled,
    Speed,
    SpeedSupported,
    SpeedEnabled,
    ExtendedSpeed,
    ExtendedSpeedSupported,
    ExtendedSpeedEnabled,
    PortState,
    PhysicalState,
    LinkDownDefault,
    Mtu,
    VlCap,
    OperationalVls,
}
