//! `opensm.conf`: a key and a value on each line, and comments after `#`
//! (OpenSM's osm_subnet.c, `osm_subn_parse_conf_file`).

mod keys;
mod value;

use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;

use keys::QOS_PREFIXES;
pub use keys::{Config, QosKeys};
use value::UNSET;
pub(crate) use value::number;
pub use value::{Enforcement, HighLimit, LaneMap, Weights};

/// The file that OpenSM reads when no other is named.
pub const DEFAULT_FILE: &str = "/etc/opensm/opensm.conf";
/// The default of `log_file`.
pub const LOG_FILE: &str = "/var/log/opensm.log";
pub(crate) const PARTITIONS_FILE: &str = "/etc/opensm/partitions.conf";
pub(crate) const QOS_POLICY_FILE: &str = "/etc/opensm/qos-policy.conf";

/// Settings of OpenSM and of NVIDIA's build of it that restrict access and that we cannot apply,
/// with what each does. Starting without them would leave a site open while it thinks otherwise.
const SECURITY_KEYS: [(&str, &str); 12] = [
    ("m_key_per_port", "an M_Key for each port"),
    ("allowed_sm_guids", "a list of allowed managers"),
    ("sa_enhanced_trust_model", "the SA's enhanced trust model"),
    ("sa_rate_threshold", "a configured limit on SA requests"),
    ("service_name2key_map_file", "keys for service names"),
    ("cc_key", "congestion-control keys"),
    ("cc_key_enable", "congestion-control keys"),
    ("vs_key_enable", "vendor-class keys"),
    ("n2n_key_enable", "node-to-node keys"),
    ("key_mgr_seed", "keys made from a seed"),
    ("tenants_policy_enabled", "tenant isolation"),
    ("router_policy_enabled", "router policies"),
];

/// Why a setting was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{key} is {value:?}, but must be {expected}")]
    BadValue { key: String, value: String, expected: String },
    #[error(
        "{key} is {value:?}, a template placeholder that was never filled in; \
         put the value in its place"
    )]
    Placeholder { key: String, value: String },
    #[error("{key} has no value; give one or remove the line")]
    NoValue { key: String },
    #[error(
        "{key} asks for {feature}, a security setting that qpzero cannot apply; \
         remove the key to run without that protection"
    )]
    Security { key: String, feature: &'static str },
    #[error("{0:?} is not a key; each line must be a key, a space and a value")]
    NotAKey(String),
}

/// A configuration file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: std::io::Error },
    #[error("{file}:{line}: {refusal}")]
    Line { file: String, line: usize, refusal: Refusal },
    /// A fault in one of the files that the configuration names.
    #[error("{0}")]
    Named(String),
}

/// Whether a key that was accepted does anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    None,
}

impl Config {
    /// Reads a file. Also returns its keys that have no effect, each once.
    pub fn read(file: &Path) -> Result<(Self, Vec<String>), Error> {
        Self::parse(&file.display().to_string(), &read_text(file)?)
    }

    /// As [`Config::read`], from the text of the file called `file`.
    pub fn parse(file: &str, text: &str) -> Result<(Self, Vec<String>), Error> {
        let mut config = Self::default();
        let mut idle = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        for (number, line) in fabric::text::lines(text) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            config.has_settings = true;
            let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let key = key.to_ascii_lowercase();
            let effect = config.set(&key, unquote(value.trim())).map_err(|refusal| Error::Line {
                file: file.into(),
                line: number,
                refusal,
            })?;
            if effect == Effect::None && seen.insert(key.clone()) {
                if let Some(meant) = slip_for(&key) {
                    tracing::warn!("{file}:{number}: {key} is no key that has an effect; did you mean {meant}?");
                }
                idle.push(key);
            }
        }
        Ok((config, idle))
    }

    /// Sets one key from its spelling in a file or on the command line.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Effect, Refusal> {
        if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Refusal::NotAKey(key.chars().take(40).collect()));
        }
        let mut changed = self.clone();
        let outcome = changed.assign(key, value).or_else(|| {
            let mut kinds = QOS_PREFIXES.iter().zip(&mut changed.qos_keys);
            kinds.find_map(|(prefix, keys)| keys.assign(key.strip_prefix(prefix)?, value))
        });
        let (key, value) = (key.to_string(), value.to_string());
        let Some(outcome) = outcome else {
            return match SECURITY_KEYS.iter().find(|(name, _)| *name == key) {
                Some((_, feature)) if switched_on(&key, &value) => Err(Refusal::Security { key, feature }),
                _ => Ok(Effect::None),
            };
        };
        match outcome {
            _ if value.is_empty() => Err(Refusal::NoValue { key }),
            _ if ["<%", "{{", "${"].iter().any(|mark| value.contains(mark)) => Err(Refusal::Placeholder { key, value }),
            Err(_) if value.eq_ignore_ascii_case(UNSET) => Ok(Effect::Honoured),
            Err(expected) => Err(Refusal::BadValue { key, value, expected }),
            Ok(()) => {
                *self = changed;
                Ok(Effect::Honoured)
            }
        }
    }

    /// Each key that has an effect, with its description and its present value.
    pub fn keys(&self) -> Vec<(String, &'static str, String)> {
        let qos = QOS_PREFIXES.iter().zip(&self.qos_keys).map(|(p, keys)| (*p, keys.entries()));
        let groups = [("", self.entries())].into_iter().chain(qos);
        groups
            .flat_map(|(prefix, entries)| {
                entries.into_iter().map(move |(key, help, v)| (format!("{prefix}{key}"), help, v))
            })
            .collect()
    }

    /// The text of a file that gives these settings, here and in OpenSM.
    pub fn to_text(&self) -> String {
        self.keys().iter().fold(String::new(), |mut text, (key, help, value)| {
            let quote = if unquote(value.trim()) == value { "" } else { "\"" };
            let _ = write!(text, "# {help}\n{key} {quote}{value}{quote}\n\n");
            text
        })
    }

    pub(crate) fn enforcement(&self) -> Enforcement {
        match self.no_partition_enforcement {
            true => Enforcement { inbound: false, outbound: false },
            false => self.part_enforce,
        }
    }
}

pub(crate) fn read_text(file: &Path) -> Result<String, Error> {
    let unreadable = |cause| Error::Unreadable { file: file.display().to_string(), cause };
    fabric::text::read(file).map_err(unreadable)
}

/// The key that is one slip away. Vendors' keys such as `am_key` differ from ours in their first letters.
fn slip_for(unknown: &str) -> Option<&'static str> {
    static KEYS: LazyLock<Vec<String>> =
        LazyLock::new(|| Config::default().keys().into_iter().map(|key| key.0).collect());
    let is_near = |key: &&String| key.get(..2) == unknown.get(..2) && strsim::osa_distance(key, unknown) == 1;
    // That one is OpenSM's own.
    KEYS.iter().find(is_near).map(String::as_str).filter(|_| unknown != "max_wire_smps2")
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

fn switched_on(key: &str, value: &str) -> bool {
    // The `*_key_enable` keys have three values: 0 ignore, 1 disable, 2 enable.
    let highest_off = u64::from(key.ends_with("_key_enable"));
    let off = ["", "FALSE", UNSET].iter().any(|off| value.eq_ignore_ascii_case(off));
    !off && number(value).is_none_or(|n| n > highest_off)
}

#[cfg(test)]
mod tests;
