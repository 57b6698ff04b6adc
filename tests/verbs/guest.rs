//! The suite in the guest.
