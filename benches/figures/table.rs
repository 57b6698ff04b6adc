//! Medians, spread and ratios, as rows of a Markdown table.

use std::fmt;

/// The values of one quantity, one for each run.
#[derive(Clone, Default)]
pub struct Samples {
    sorted: Vec<f64>,
    unit: &'static str,
}

impl Samples {
    pub fn new(unit: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        Self { sorted, unit }
    }

    pub fn median(&self) -> f64 {
        self.sorted.get(self.sorted.len() / 2).copied().unwrap_or(f64::NAN)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median(), self.sorted[0], self.sorted[self.sorted.len() - 1]].map(rounded);
        write!(f, "{}", format!("{median} {}", self.unit).trim_end())?;
        if least == most { Ok(()) } else { write!(f, " ({least} to {most})") }
    }
}

/// Three significant digits, or a whole number with its thousands set apart.
pub fn rounded(value: f64) -> String {
    if value < 99.95 {
        let decimals = 2.0 - value.max(1e-4).log10().floor();
        return format!("{value:.*}", decimals as usize);
    }
    let mut digits = format!("{value:.0}");
    (1..=(digits.len() - 1) / 3).for_each(|group| digits.insert(digits.len() + 1 - 4 * group, ','));
    digits
}

pub fn print_heading() {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().unwrap();
    let system = nix::sys::utsname::uname().unwrap();
    let (name, release) = (system.sysname().display(), system.release().display());
    println!("{cores} cores of {}, {name} {release}. Medians, with the range.\n", model.map_or("a CPU", |(_, it)| it));
    println!("| Work | Stock | qpzero | Times better | Target |\n|---|--:|--:|--:|--:|");
}

/// A row of a cost, of which less is better.
pub fn compare(work: &str, stock: &Samples, ours: &Samples, target: Option<f64>) {
    print_ratio(work, stock, ours, stock.median() / ours.median(), target);
}

/// A row of a rate, of which more is better.
pub fn compare_rates(work: &str, stock: &Samples, ours: &Samples, target: Option<f64>) {
    print_ratio(work, stock, ours, ours.median() / stock.median(), target);
}

fn print_ratio(work: &str, stock: &Samples, ours: &Samples, ratio: f64, target: Option<f64>) {
    if stock.sorted.is_empty() {
        return alone(work, ours, None);
    }
    let verdict = target.map(|target| format!("{target}{}", missed(ratio >= target))).unwrap_or_default();
    println!("| {work} | {stock} | {ours} | {} | {verdict} |", rounded(ratio));
}

/// A row without a peer.
pub fn alone(work: &str, ours: &Samples, limit: Option<f64>) {
    let verdict = limit.map(|limit| format!("under {} {}{}", rounded(limit), ours.unit, missed(ours.median() < limit)));
    println!("| {work} | | {ours} | | {} |", verdict.unwrap_or_default());
}

fn missed(is_met: bool) -> &'static str {
    if is_met { "" } else { ", **missed**" }
}
