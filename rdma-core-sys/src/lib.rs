//! Bindings to rdma-core's libraries, loaded at run time.
