//! The stock tools' lines on standard error, for the failures that scripts look for there.

use std::fmt::Display;
use std::io::Write;

use fabric::query::{QueryError, Target};
use fabric::text::printable;

pub fn line(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&text.to_string()));
}

/// A warning of stock's `function` (rdma-core libibmad/mad.h `IBWARN`).
pub fn ibwarn(function: &str, text: impl Display) {
    line(format_args!("ibwarn: [{}] {function}: {text}", std::process::id()));
}

/// What libibmad says of a failed query, which is nothing if it was refused (rpc.c `_do_madrpc`, `mad_rpc`).
pub fn query_failed(to: &Target, cause: &QueryError) {
    if *cause == QueryError::TimedOut {
        ibwarn("_do_madrpc", "recv failed: Connection timed out");
        ibwarn("mad_rpc", format_args!("_do_madrpc failed; dport ({to})"));
    }
}

/// What libibnetdisc says of a failed query of a scan, with its place as Debian's build gives it (query_smp.c
/// `process_one_recv`).
pub fn scan_failed(to: &Target, attribute: u16, modifier: u32, cause: &QueryError) {
    let query = format!("({to} Attr {attribute:#x}:{}) bad status", modifier as u8);
    match cause {
        QueryError::TimedOut => {
            line(format_args!("./libibnetdisc/query_smp.c:186; umad {query} 110; Connection timed out"))
        }
        QueryError::Status(status) => line(format_args!("./libibnetdisc/query_smp.c:193; mad {query} {status:#x}")),
        QueryError::Port(_) => {}
    }
}

/// The SA's refusal (infiniband-diags/ibdiag_sa.c `sa_report_err`).
pub fn sa_refused(status: u16) {
    const NAMES: [&str; 7] = [
        "NO_RESOURCES",
        "REQ_INVALID",
        "NO_RECORDS",
        "TOO_MANY_RECORDS",
        "REQ_INVALID_GID",
        "REQ_INSUFFICIENT_COMPONENTS",
        "REQ_DENIED",
    ];
    let name = usize::from(status >> 8).checked_sub(1).map(|index| NAMES.get(index).unwrap_or(&"UNKNOWN"));
    let name = name.map(|name| format!(" SA(SA_ERR_{name})")).unwrap_or_default();
    line(format_args!("ERROR: Query result returned {status:#06x}, {name}"));
}
