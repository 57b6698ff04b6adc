//! The SL-to-VL and arbitration tables that each kind of port should hold.

use mad::attr::{SlToVlTable, VlArbitrationTable, data_vls};

use crate::config::{Config, QosKeys};

/// The lane that drops a service level's packets.
pub(crate) const DROP: u8 = 15;

/// The kinds of port that have `qos_*` keys of their own, numbered as in [`Config::qos_keys`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PortKind {
    Adapter = 1,
    SwitchPort0 = 2,
    SwitchExternal = 3,
    Router = 4,
}

/// Everything about a port that its tables depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QosProfile {
    pub kind: PortKind,
    /// The lanes that the tables may use, as an OperationalVLs code.
    pub vls: u8,
    pub has_map: bool,
    /// The entries of the low-priority and the high-priority table.
    pub arbitration_caps: [u8; 2],
}

/// One port's tables. What the port does not have is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QosTables {
    pub map: Option<SlToVlTable>,
    /// Two blocks of low priority, then two of high.
    pub arbitration: [Option<VlArbitrationTable>; 4],
}

/// The value of a key for a kind of port, else for all ports. With QoS off no key counts.
fn setting<'a, T>(config: &'a Config, kind: PortKind, key: impl Fn(&'a QosKeys) -> Option<T>) -> Option<T> {
    let [general, ..] = &config.qos_keys;
    key(&config.qos_keys[kind as usize]).or_else(|| key(general)).filter(|_| config.qos)
}

/// The highest OperationalVLs code that `qos_*max_vls` allows.
pub(crate) fn vl_limit(config: &Config, kind: PortKind) -> u8 {
    let most = setting(config, kind, |keys| Some(keys.max_vls).filter(|&most| most != 0));
    (1..=5).rfind(|&code| data_vls(code) <= most.unwrap_or(15)).unwrap_or(1)
}

pub(crate) fn high_limit(config: &Config, kind: PortKind) -> u8 {
    setting(config, kind, |keys| keys.high_limit.0).unwrap_or(0)
}

/// The defaults are OpenSM's (osm_base.h, `OSM_DEFAULT_QOS_*`), and so is the way in which lanes
/// that are not operational fold onto those that are (osm_qos.c, `sl2vl_update_table`).
pub(crate) fn tables(config: &Config, qos_profile: QosProfile) -> QosTables {
    let mask = (1 << (qos_profile.vls.clamp(1, 5) - 1)) - 1;
    let map = setting(config, qos_profile.kind, |keys| keys.sl2vl)
        .map_or([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 7], |map| map.0)
        .map(|lane| if lane == DROP { DROP } else { lane & mask });

    let weights = |high: bool| {
        let key = |keys: &QosKeys| if high { keys.vlarb_high.clone() } else { keys.vlarb_low.clone() };
        // By default lane 0 has high priority and the others share the low one.
        let default = (0..15).map(|lane| (lane, if (lane == 0) == high { 4 } else { 0 }));
        setting(config, qos_profile.kind, key).map_or_else(|| default.collect(), |weights| weights.0)
    };
    let arbitration = [0, 1, 2, 3].map(|block: usize| {
        let (first, cap) = (block % 2 * 32, usize::from(qos_profile.arbitration_caps[block / 2]));
        let entries = weights(block >= 2).into_iter().take(cap).skip(first);
        let entries = entries.map(|(lane, weight)| u16::from_be_bytes([lane & mask, weight]));
        (first < cap).then(|| entries.collect())
    });
    QosTables { map: qos_profile.has_map.then(|| map.into_iter().collect()), arbitration }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: QosProfile =
        QosProfile { kind: PortKind::Adapter, vls: 2, has_map: true, arbitration_caps: [40, 2] };

    fn config(text: &str) -> Config {
        Config::parse("test", text).unwrap().0
    }

    #[test]
    fn no_level_maps_to_a_lane_that_is_not_operational() {
        let config = config("qos TRUE\nqos_sl2vl 7,7\nqos_ca_sl2vl 0,1,2,3,15,14");
        let map: Vec<_> = tables(&config, PROFILE).map.unwrap().iter().collect();
        assert_eq!(map[..7], [0, 1, 0, 1, 15, 0, 0]);
    }

    #[test]
    fn arbitration_fits_the_ports_capacity() {
        let config = config("qos TRUE\nqos_vlarb_high 3:9,0:8,1:7");
        let [low, more_low, high, more_high] = tables(&config, PROFILE).arbitration;
        assert_eq!(low.unwrap().iter().take(3).collect::<Vec<_>>(), [0x000, 0x104, 0x004]);
        assert_eq!(high.unwrap().iter().take(3).collect::<Vec<_>>(), [0x109, 0x008, 0]);
        assert_eq!((more_low, more_high), (Some(VlArbitrationTable::default()), None));
    }

    #[test]
    fn keys_count_only_while_qos_is_on() {
        let keys = "qos_sl2vl 1,1\nqos_max_vls 3\nqos_high_limit 9\n";
        let (off, on) = (config(keys), config(&format!("{keys}qos TRUE")));
        assert_eq!(tables(&off, PROFILE), tables(&Config::default(), PROFILE));
        assert_eq!((vl_limit(&off, PROFILE.kind), high_limit(&off, PROFILE.kind)), (5, 0));
        assert_eq!((vl_limit(&on, PROFILE.kind), high_limit(&on, PROFILE.kind)), (2, 9));
    }
}
