//! Management datagrams: wire formats, transactions and the port traits.
