//! The text formats of metrics. `prometheus_client` writes only OpenMetrics, from which the classic format differs in
//! its comments alone (Prometheus's documentation, "Exposition formats").

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use fabric::text;
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus_client::registry::Registry;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// What `promtool` and node_exporter's textfile collector read.
    #[default]
    Classic,
    OpenMetrics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub format: Format,
    pub gzip: bool,
}

/// A registry's metrics as OpenMetrics text. `None` if one of its collectors fails.
pub fn open_metrics(registry: &Registry) -> Option<String> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).ok().map(|()| text)
}

/// Text from the fabric as the value of a label. `prometheus_client` writes values as they are.
pub fn label_value(value: &str) -> String {
    text::printable(value).replace('\\', "\\\\").replace('"', "\\\"")
}

impl Format {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Classic => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }

    /// Writes what [`open_metrics`] gave in this format.
    pub fn write(self, open_metrics: &str, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Classic => write_classic(open_metrics, out),
            Self::OpenMetrics => out.write_all(open_metrics.as_bytes()),
        }
    }
}

/// A classic family is named as its samples are, suffix included. `# EOF` stays, as a comment.
fn write_classic(open_metrics: &str, out: &mut impl Write) -> io::Result<()> {
    let mut help = None;
    for line in open_metrics.split_inclusive('\n') {
        let described = |keyword| line.strip_prefix(keyword)?.trim_end().split_once(' ');
        if let Some((_, text)) = described("# HELP ") {
            help = Some(text);
        } else if let Some((name, kind)) = described("# TYPE ") {
            let (suffix, kind) = match kind {
                "counter" => ("_total", kind),
                "info" => ("_info", "gauge"),
                "gauge" | "histogram" | "summary" => ("", kind),
                _ => ("", "untyped"),
            };
            help.take().map_or(Ok(()), |help| writeln!(out, "# HELP {name}{suffix} {help}"))?;
            writeln!(out, "# TYPE {name}{suffix} {kind}")?;
        } else if !line.starts_with("# UNIT ") {
            out.write_all(line.as_bytes())?;
        }
    }
    Ok(())
}

impl Encoding {
    pub(super) fn body(self, open_metrics: &str) -> io::Result<Arc<[u8]>> {
        if self.gzip {
            let mut packer = BufWriter::with_capacity(64 << 10, GzEncoder::new(Vec::new(), Compression::new(2)));
            self.format.write(open_metrics, &mut packer)?;
            return Ok(packer.into_inner()?.finish()?.into());
        }
        let mut body = Vec::with_capacity(open_metrics.len() + 4096);
        self.format.write(open_metrics, &mut body).map(|()| body.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use prometheus_client::metrics::counter::Counter;
    use prometheus_client::registry::Unit;

    use super::*;

    #[test]
    fn a_classic_counter_is_described_under_the_name_of_its_samples() {
        let mut registry = Registry::default();
        registry.register_with_unit("sent", "Data sent", Unit::Bytes, Counter::<u64>::default());
        let body = Encoding { format: Format::Classic, gzip: true }.body(&open_metrics(&registry).unwrap()).unwrap();
        let mut text = String::new();
        flate2::read::GzDecoder::new(&*body).read_to_string(&mut text).unwrap();
        assert_eq!(
            text,
            "# HELP sent_bytes_total Data sent.\n# TYPE sent_bytes_total counter\nsent_bytes_total 0\n# EOF\n"
        );
    }
}
