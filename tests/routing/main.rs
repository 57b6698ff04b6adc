//! `qpzero route`, and routing beside stock OpenSM and ibdmchk.

mod command;
mod opensm;
mod peers;
