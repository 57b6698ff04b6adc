//! What the tests share: field files, stock peers and child processes.
