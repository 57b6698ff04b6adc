//! The configuration together with the files that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabric::names::NodeNames;
use fabric::text;

use crate::config::{Config, Error, Source, places, read_text};
use crate::partitions::{NO_PARTITIONS, Partitions};
use crate::policy_text::MOST_WARNINGS;
use crate::qos_policy::QosPolicy;
use crate::sa::{Sa, Settings};

/// Everything that decides how a subnet is set up. The default reads no file.
#[derive(Clone, Default)]
pub struct Policy {
    pub config: Config,
    pub partitions: Arc<Partitions>,
    pub qos: Option<Arc<QosPolicy>>,
    pub routing: routing::Options,
    pub names: Arc<NodeNames>,
    /// Nobody asked for this manager, so it serves only while no configured one answers.
    pub unconfigured: bool,
    pub sources: Sources,
}

/// The files that the configuration names, as they were read. One that is not in use is `None`.
#[derive(Clone, Default)]
pub struct Sources {
    partitions: Option<Source>,
    qos: Option<Source>,
    roots: Option<Source>,
    /// The name and last line of a dump of tables that has no last line end. Its text is too large to keep.
    cut_in_tables: Option<(String, usize)>,
}

impl Sources {
    /// The partitions, the QoS policy and the root GUIDs.
    pub(crate) fn files(&self) -> [Source; 3] {
        [&self.partitions, &self.qos, &self.roots].map(|source| source.clone().unwrap_or_default())
    }
}

impl Policy {
    /// Reads the files that `config` names. Only those at OpenSM's default paths may be missing.
    pub fn load(config: Config) -> Result<Self, Error> {
        let mut sources = Sources::default();
        let partitions = parse(config.partition_config_file.as_deref(), &mut sources.partitions, Partitions::parse)?;
        let qos = parse(config.qos_policy_file.as_deref().filter(|_| config.qos), &mut sources.qos, QosPolicy::parse)?;
        for warnings in [partitions.as_ref().map(Partitions::warnings), qos.as_ref().map(QosPolicy::warnings)] {
            let warnings = warnings.unwrap_or_default();
            warnings.iter().take(MOST_WARNINGS).for_each(|warning| tracing::warn!("{warning}"));
            if let Some(next) = warnings.get(MOST_WARNINGS) {
                tracing::warn!("{}:{}: further warnings are not shown", next.file, next.line);
            }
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
        let mut read_tables = |file: PathBuf| {
            let (name, content) = (file.display().to_string(), read_text(&file, text::TABLES)?);
            if !content.ends_with(['\n', '\r']) {
                sources.cut_in_tables = Some((name.clone(), text::lines(&content).count()));
            }
            routing::TableDump::parse(&name, &content).map_err(|error| Error::Named(error.to_string()))
        };
        let routing = routing::Options {
            tables: tables.map(&mut read_tables).transpose()?.map(Arc::new),
            root_guids: parse(roots.as_deref(), &mut sources.roots, routing::read_guids)?.unwrap_or_default(),
            engines,
        };
        let partitions = Arc::new(partitions.unwrap_or_default());
        // As in OpenSM, a faulty map does not stop a manager.
        let load = |file: &Path| NodeNames::load(Some(file), |warning| tracing::warn!("{warning}"));
        let names = config.node_name_map_name.as_deref().map(load).transpose();
        let names = names.inspect_err(|error| tracing::warn!("{error}; no name of that map is used"));
        let names = Arc::new(names.ok().flatten().unwrap_or_default());
        Ok(Self { config, partitions, qos: qos.map(Arc::new), routing, names, unconfigured: false, sources })
    }

    /// Whether a running manager may take `next` in place of this policy. It may not if a file that gave settings
    /// gives none, or seems cut short: see [`Source`].
    pub fn check_reload(&self, next: &Self) -> Result<(), Error> {
        self.config.source.check_reload(&next.config.source)?;
        let (old, new) = (&self.sources, &next.sources);
        if self.partitions.has_rules() && !next.partitions.has_rules() {
            let file = old.partitions.as_ref().map_or("the file of partitions", |source| &source.name);
            let emptied = Error::Emptied { file: file.into() };
            return Err(Error::Named(format!("{emptied}. To end all partitions, write `{NO_PARTITIONS}`")));
        }
        for pair in [(&old.partitions, &new.partitions), (&old.qos, &new.qos), (&old.roots, &new.roots)] {
            let (Some(old), Some(new)) = pair else { continue };
            let [from, to] = [old, new].map(Source::path);
            match [from, to].map(places::is_default) {
                // The file has vanished, and the search fell back to another distribution's. That counts as emptied.
                [true, true] if from != to && places::is_absent(from) => old.check_reload(&Source::default())?,
                // The line that named the file was deleted, which is an edit.
                [false, true] if places::is_absent(to) => {}
                _ => old.check_reload(new)?,
            }
        }
        let open_end = |source: &Source| {
            text::statements(&source.text).last().filter(|(_, last)| !last.ends_with(';')).map(|(line, _)| line)
        };
        if let (Some(old), Some(new)) = (&old.partitions, &new.partitions)
            && let (None, Some(line)) = (open_end(old), open_end(new))
        {
            return Err(Error::CutShort { file: new.name.clone(), line, end: "`;`" });
        }
        match (&old.cut_in_tables, new.cut_in_tables.clone()) {
            (None, Some((file, line))) => Err(Error::CutShort { file, line, end: "a line end" }),
            _ => Ok(()),
        }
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

/// Reads a policy or a list, and keeps its text in `source`.
fn parse<T, E: ToString>(
    file: Option<&Path>,
    source: &mut Option<Source>,
    parser: impl Fn(&str, &str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let Some(file) = file else { return Ok(None) };
    let name = file.display().to_string();
    let is_left_out = places::is_default(file) && places::is_absent(file);
    let content = (!is_left_out).then(|| read_text(file, text::LIST)).transpose()?;
    *source = Some(Source::new(&name, content.as_deref().unwrap_or_default()));
    content.map(|content| parser(&name, &content)).transpose().map_err(|error| Error::Named(error.to_string()))
}
