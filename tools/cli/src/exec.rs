//! `qpzero exec`: an unmodified RDMA program on the service or the simulator.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use anyhow::Context;

/// The preload library's file. The binary's package builds it, and hands it over at the start.
pub(crate) static PRELOAD: OnceLock<&[u8]> = OnceLock::new();

/// Where Open MPI, PMIx, MPICH and Slurm tell a process its rank.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Ranks on one machine would talk through shared memory, and spin while they wait. The user's own settings win.
const SIMULATED_CLUSTER: [(&str, &str); 7] = [
    ("UCX_TLS", "self,rc_verbs,ud_verbs"),
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_osc", "ucx"),
    ("OMPI_MCA_btl", "self"),
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
];

/// Run an unmodified program of libibverbs, librdmacm or libibumad on the service or the simulator
#[derive(clap::Args)]
pub struct Args {
    /// The service's socket [default: $QPZERO_SOCKET, else the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Give each rank of an MPI job a simulated host of its own, as in `mpirun -np 4 qpzero exec --mpi -- ./job`
    #[arg(long)]
    mpi: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rank = || RANKS.into_iter().find_map(|name| std::env::var(name).ok()).map(|rank| format!("#{rank}"));
    let host = args.mpi.then(|| rank().context("--mpi needs a rank; put mpirun before qpzero exec")).transpose()?;
    let library = PRELOAD.get().copied().unwrap_or_default();
    let mut environment = client::exec::environment(args.socket.as_deref(), host.as_deref(), library)?;
    if environment.iter().any(|(name, _)| *name == "SIM_HOST") {
        let unset = SIMULATED_CLUSTER.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
        environment.extend(unset.map(|(name, value)| (name, value.into())));
    }
    let error = Command::new(&args.program[0]).args(&args.program[1..]).envs(environment).exec();
    Err(error).with_context(|| format!("cannot run {}", args.program[0].display()))
}
