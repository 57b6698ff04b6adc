//! PCI devices from userspace: registers, DMA memory and interrupts.
