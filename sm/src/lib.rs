//! Subnet manager and subnet administration.
