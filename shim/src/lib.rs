//! The C interface of libibumad over the service's socket.
