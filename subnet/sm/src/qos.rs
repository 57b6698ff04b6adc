//! The QoS tables that a configuration gives, for comparing a fabric with them.

use fabric::PortId;

use crate::config::Config;
use crate::port_settings::PortSettings;
pub use crate::qos_tables::QosTables;
use crate::qos_tables::tables;
use crate::subnet::Subnet;

/// The tables that a manager with this configuration gives a port; `None` if it has no lanes.
pub fn wanted(subnet: &Subnet, config: &Config, port: PortId) -> Option<QosTables> {
    let port = PortSettings::new(subnet, config, port).filter(|port| port.has_link_layer())?;
    Some(tables(config, port.qos_profile()))
}
