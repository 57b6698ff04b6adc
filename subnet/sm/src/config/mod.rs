//! `opensm.conf`: a key and a value on each line, and comments after `#`
//! (OpenSM's osm_subnet.c, `osm_subn_parse_conf_file`).

mod ignored;
mod keys;
pub(crate) mod places;
mod source;
mod value;

use std::fmt::Write;
use std::path::Path;

use fabric::text;
pub use ignored::Ignored;
use keys::QOS_PREFIXES;
pub use keys::{Config, QosKeys};
pub use places::system_has_files;
pub use source::Source;
use value::UNSET;
pub use value::{Enforcement, HighLimit, SlToVl, VlArbitration, number};

/// The default of `log_file`.
pub const LOG_FILE: &str = "/var/log/opensm.log";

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
    #[error("{key} must be {expected}")]
    BadSecret { key: String, expected: String },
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
    #[error("{0}")]
    Undecodable(&'static str),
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
    #[error("{file} gave settings and now gives none; if that is meant, a restart applies it")]
    Emptied { file: String },
    #[error("{file}:{line}: the file seems cut short; if it is whole, end it with {end}")]
    CutShort { file: String, line: usize, end: &'static str },
}

/// Whether a key that was accepted does anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    None,
}

impl Config {
    /// Reads the named file, else the system's `opensm.conf` if there is one. The files that it does not name are
    /// the system's. Also returns its keys that have no effect, each once.
    pub fn load(file: Option<&Path>) -> Result<(Self, Vec<Ignored>), Error> {
        let system = Self {
            partition_config_file: None,
            qos_policy_file: Some(places::of(places::QOS_POLICY)),
            ..Self::default()
        };
        let (mut config, ignored) = match file.map(Path::to_path_buf).or_else(places::config) {
            Some(file) => system.with(&file.display().to_string(), &read_text(&file, text::SETTINGS)?)?,
            None => (system, Vec::new()),
        };
        // OpenSM takes `(null)` for the default file too (osm_prtn.c, `osm_prtn_make_partitions`).
        config.partition_config_file.get_or_insert_with(|| places::of(places::PARTITIONS));
        Ok((config, ignored))
    }

    /// As [`Config::load`], for a named file.
    pub fn read(file: &Path) -> Result<(Self, Vec<Ignored>), Error> {
        Self::load(Some(file))
    }

    /// Reads the text of the file called `file`, without a look at the system.
    pub fn parse(file: &str, text: &str) -> Result<(Self, Vec<Ignored>), Error> {
        Self::default().with(file, text)
    }

    fn with(mut self, file: &str, content: &str) -> Result<(Self, Vec<Ignored>), Error> {
        self.source = Source::new(file, content);
        let file = text::printable(file).into_owned();
        let mut ignored = Vec::new();
        for (line, statement) in text::statements(content) {
            let (key, value) = key_and_value(statement);
            let effect = self.set(&key, value).map_err(|refusal| Error::Line { file: file.clone(), line, refusal })?;
            if effect == Effect::None {
                ignored.push(Ignored { key, value: value.into(), place: format!("{file}:{line}") });
            }
        }
        let mut seen = rustc_hash::FxHashSet::default();
        ignored.reverse();
        ignored.retain(|setting| seen.insert(setting.key.clone()));
        ignored.reverse();
        Ok((self, ignored))
    }

    /// Sets one key from its spelling in a file or on the command line.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Effect, Refusal> {
        text::check_decoded(key).and(text::check_decoded(value)).map_err(Refusal::Undecodable)?;
        if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            // A malformed line may have a secret joined to its key, so only the key's part is shown.
            let shown = |c: &char| !is_secret(key) || c.is_ascii_alphabetic() || "_-=:".contains(*c);
            return Err(Refusal::NotAKey(key.chars().take_while(shown).take(40).collect()));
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
            Err(expected) if is_secret(&key) => Err(Refusal::BadSecret { key, expected }),
            Err(expected) => Err(Refusal::BadValue { key, value, expected }),
            Ok(()) => {
                *self = changed;
                self.has_m_key |= key == "m_key";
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

    /// The keys whose value is not that of `other`, with their values here.
    pub fn differences(&self, other: &Self) -> Vec<(String, String)> {
        let pairs = self.keys().into_iter().zip(other.keys());
        pairs.filter(|(ours, theirs)| ours.2 != theirs.2).map(|((key, _, value), _)| (key, value)).collect()
    }

    /// The text of a file that gives these settings, here and in OpenSM.
    pub fn to_text(&self) -> String {
        self.keys().iter().fold(String::new(), |mut text, (key, help, value)| {
            // As a setting, the default of 0 would remove the ports' keys.
            let unset = if key == "m_key" && self.keeps_m_keys() { "# " } else { "" };
            let _ = write!(text, "# {help}\n{unset}{}\n\n", statement(key, value));
            text
        })
    }

    /// Whether nothing says which M_Key the ports are to have.
    pub(crate) fn keeps_m_keys(&self) -> bool {
        !self.has_m_key && self.m_key == 0
    }

    /// Prepares a reloaded configuration to replace `old`. Deleting `m_key` from a file that keeps other settings is an
    /// edit, and removes the key.
    pub(crate) fn replace(&mut self, old: &Self) {
        self.has_m_key |= self.source.has_settings && !old.keeps_m_keys();
    }

    pub(crate) fn enforcement(&self) -> Enforcement {
        match self.no_partition_enforcement {
            true => Enforcement { inbound: false, outbound: false },
            false => self.part_enforce,
        }
    }
}

/// The text of an `opensm.conf` with these keys set, and all else as it was.
pub fn edited(content: &str, changes: &[(String, String)]) -> String {
    let end = if content.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<String> = text::raw_lines(content).map(String::from).collect();
    lines.pop_if(|last| last.is_empty());
    for (key, value) in changes {
        // Of several lines with one key, the last holds.
        match text::statements(content).filter(|(_, old)| key_and_value(old).0 == *key).last() {
            Some((number, old)) => lines[number - 1] = lines[number - 1].replacen(old, &statement(key, value), 1),
            None => lines.push(statement(key, value)),
        }
    }
    lines.iter().flat_map(|line| [line, end]).collect()
}

pub(crate) fn read_text(file: &Path, kind: text::Kind) -> Result<String, Error> {
    text::read(file, kind).map_err(|cause| Error::Unreadable { file: file.display().to_string(), cause })
}

fn key_and_value(statement: &str) -> (String, &str) {
    let (key, value) = statement.split_once(char::is_whitespace).unwrap_or((statement, ""));
    (key.to_ascii_lowercase(), unquote(value.trim()))
}

fn statement(key: &str, value: &str) -> String {
    let plain = format!("{key} {value}");
    if reads_as(&plain, value) { plain } else { format!("{key} \"{value}\"") }
}

fn reads_as(line: &str, value: &str) -> bool {
    text::statements(line).next().is_some_and(|(_, statement)| key_and_value(statement).1 == value)
}

/// Whether a file can hold this value. A flag can give one that it cannot: no quoting protects `#` or a line's end.
pub fn is_writable(key: &str, value: &str) -> bool {
    reads_as(&statement(key, value), value)
}

/// Whether a key's value must stay out of messages, since logs are for all to read.
pub(crate) fn is_secret(key: &str) -> bool {
    let name = key.split(['=', ':']).next().unwrap_or(key);
    name.ends_with("key") || name == "key_mgr_seed"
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
