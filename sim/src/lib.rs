//! Fabric simulator and adapter models.
