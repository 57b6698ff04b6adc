//! Generated fabrics, each named by a spec such as `fat-tree:36,3` or `torus:4x4,cut=5%,seed=2`.

mod plan;
mod shapes;

use mad::{Rate, Speed, Width, number};

use crate::{Topology, text};

const SHAPES: [(&str, &str); 6] = [
    ("demo", "demo"),
    ("fat-tree", "fat-tree:PORTS,LEVELS"),
    ("directors", "directors:LEAVES,UPLINKS,DIRECTORS"),
    ("torus", "torus:XxYxZ"),
    ("dragonfly", "dragonfly:GROUP_SIZE,GLOBAL_LINKS"),
    ("random", "random:SWITCHES,DEGREE"),
];

/// Why a spec names no fabric.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot generate \"{spec}\": {cause}")]
pub struct SpecError {
    spec: String,
    cause: String,
}

/// What any shape may be varied by.
struct Variation {
    /// Hosts on each switch that the shape gives hosts to.
    hosts: Option<usize>,
    upper_hosts: usize,
    parallel: usize,
    loopbacks: usize,
    cut_percent: f64,
    seed: u64,
    rate: Rate,
}

impl Default for Variation {
    fn default() -> Self {
        let rate = Rate::new(Width::X4, Speed::Fdr);
        Self { hosts: None, upper_hosts: 0, parallel: 1, loopbacks: 0, cut_percent: 0.0, seed: 0, rate }
    }
}

impl Variation {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let bad = |expected: &str| format!("bad {key} \"{value}\"; expected {expected}");
        let count = || number::decimal::<u16>(value).map(usize::from).ok_or_else(|| bad("a whole number"));
        match key {
            "hosts" => self.hosts = Some(count()?),
            "upper-hosts" => self.upper_hosts = count()?,
            "parallel" => self.parallel = count().ok().filter(|&n| n > 0).ok_or_else(|| bad("1 or more"))?,
            "loopbacks" => self.loopbacks = count()?,
            "cut" => {
                let percent = value.strip_suffix('%').and_then(|number| number.parse().ok());
                self.cut_percent = percent.filter(|n| (0.0..=100.0).contains(n)).ok_or_else(|| bad("0% to 100%"))?;
            }
            "seed" => self.seed = number::decimal(value).ok_or_else(|| bad("a whole number"))?,
            "rate" => self.rate = Rate::parse(value).ok_or_else(|| bad("a rate such as 4xEDR"))?,
            _ => {
                return Err(format!(
                    "unknown option \"{key}\"; known: hosts, upper-hosts, parallel, loopbacks, cut, seed, rate"
                ));
            }
        }
        Ok(())
    }
}

/// Whether `source` begins with the name of a shape.
pub(crate) fn is_spec(source: &str) -> bool {
    SHAPES.iter().any(|(shape, _)| source.split([':', ',']).next() == Some(shape))
}

/// Builds the fabric that `spec` names. It is connected, has no LIDs, and is the same every time.
/// Its first node, which is also its origin, is a host if it has any.
pub fn generate(spec: &str) -> Result<Topology, SpecError> {
    let shown = |text: &str| text::printable(text).into_owned();
    build(spec).map_err(|cause| SpecError { spec: shown(spec), cause: shown(&cause) })
}

fn build(spec: &str) -> Result<Topology, String> {
    let (shape, arguments) = spec.split_once([':', ',']).unwrap_or((spec, ""));
    let Some((_, usage)) = SHAPES.iter().find(|(name, _)| *name == shape) else {
        return Err(format!("known shapes are {}", SHAPES.map(|(_, usage)| usage).join(", ")));
    };
    let misused = || format!("expected {usage}, with numbers from 1 up");
    let mut variation = Variation::default();
    let mut sizes = Vec::new();
    for argument in arguments.split(',').map(str::trim).filter(|argument| !argument.is_empty()) {
        if let Some((key, value)) = argument.split_once('=') {
            variation.set(key.trim(), value.trim())?;
            continue;
        }
        for size in argument.split('x') {
            sizes.push(size.parse::<u16>().ok().filter(|&size| size > 0).ok_or_else(misused)?.into());
        }
    }
    let mut random = fastrand::Rng::with_seed(variation.seed);
    let plan = match (shape, &sizes[..]) {
        ("demo", []) => shapes::demo(),
        ("fat-tree", &[ports, levels]) => shapes::fat_tree(ports, levels),
        ("directors", &[leaves, uplinks, directors]) => shapes::directors(leaves, uplinks, directors, &mut random),
        ("torus", [_, ..]) => shapes::torus(&sizes),
        ("dragonfly", &[group_size, global_links]) => shapes::dragonfly(group_size, global_links),
        ("random", &[switches, degree]) => shapes::random(switches, degree, &mut random),
        _ => Err(misused()),
    };
    plan?.build(&variation, &mut random)
}
