//! Two muxes joined by a cable that can lose, repeat and reorder, on a clock that jumps.

mod cable;
mod hostile;
mod relay;
mod rmpp;
mod transactions;
