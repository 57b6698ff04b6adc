//! The configuration together with the files that it names.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Config, Error, PARTITIONS_FILE, QOS_POLICY_FILE, read_text};
use crate::partitions::Partitions;
use crate::qos_policy::QosPolicy;
use crate::sa::{Sa, Settings};

/// Everything that decides how a subnet is set up. The default reads no file.
#[derive(Clone, Default)]
pub struct Policy {
    pub config: Config,
    pub partitions: Arc<Partitions>,
    pub qos: Option<Arc<QosPolicy>>,
    pub routing: routing::Options,
    /// Nobody asked for this manager, so it serves only while no configured one answers.
    pub unconfigured: bool,
}

impl Policy {
    /// Reads the files that `config` names. Only those at OpenSM's default paths may be missing.
    pub fn load(config: Config) -> Result<Self, Error> {
        let partitions = parse(&config.partition_config_file, PARTITIONS_FILE, Partitions::parse)?;
        let qos_file = config.qos_policy_file.clone().filter(|_| config.qos);
        let qos = parse(&qos_file, QOS_POLICY_FILE, QosPolicy::parse)?;
        let warnings = partitions.iter().flat_map(Partitions::warnings);
        for warning in warnings.chain(qos.iter().flat_map(QosPolicy::warnings)) {
            tracing::warn!("{warning}");
        }

        let names = config.routing_engine.as_deref().unwrap_or_default();
        let names = names.split([',', ' ', '\t']).filter(|name| !name.is_empty());
        let engines: Vec<_> = names.map(str::to_ascii_lowercase).collect();
        // As in OpenSM, a file is opened only by the engines that use it.
        let used_by = |file: &Option<PathBuf>, users: &[&str]| {
            file.clone().filter(|_| engines.iter().any(|name| users.contains(&name.as_str())))
        };
        let roots = used_by(&config.root_guid_file, &["updn", "ftree"]);
        let tables = used_by(&config.lfts_file, &["file"]);
        let routing = routing::Options {
            root_guids: parse(&roots, "", routing::read_guids)?.unwrap_or_default(),
            tables: parse(&tables, "", routing::TableDump::parse)?.map(Arc::new),
            engines,
        };
        let partitions = Arc::new(partitions.unwrap_or_default());
        Ok(Self { config, partitions, qos: qos.map(Arc::new), routing, unconfigured: false })
    }

    pub(crate) fn new_sa(&self) -> Sa {
        Sa::new(self.sa_settings(), self.partitions.clone(), self.qos.clone())
    }

    pub(crate) fn configure_sa(&self, sa: &mut Sa) {
        sa.configure(self.sa_settings(), self.partitions.clone(), self.qos.clone());
    }

    fn sa_settings(&self) -> Settings {
        let config = &self.config;
        Settings {
            sa_key: config.sa_key,
            sa_check_sgid_spoofing: config.sa_check_sgid_spoofing,
            subnet_prefix: config.subnet_prefix,
            subnet_timeout: config.subnet_timeout,
            qos: config.qos,
            disable_multicast: config.disable_multicast,
            use_mfttop: config.use_mfttop,
            consolidate_ipv6_snm_req: config.consolidate_ipv6_snm_req,
        }
    }
}

fn parse<T, E: ToString>(
    file: &Option<PathBuf>,
    optional_at: &str,
    parser: impl Fn(&str, &str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let Some(file) = file else { return Ok(None) };
    match read_text(file) {
        Err(Error::Unreadable { cause, .. })
            if cause.kind() == ErrorKind::NotFound && file == Path::new(optional_at) =>
        {
            Ok(None)
        }
        text => parser(&file.display().to_string(), &text?).map(Some).map_err(|error| Error::Named(error.to_string())),
    }
}
