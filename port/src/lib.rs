//! Opening a port: configuration, loading, the service and its clients.
