//! Userspace InfiniBand management.
