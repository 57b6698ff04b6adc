//! ConnectX drivers.
