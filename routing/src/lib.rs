//! Routing engines and the verifier of forwarding tables.
