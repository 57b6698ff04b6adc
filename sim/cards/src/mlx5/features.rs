//! The functions that the model can be.
//!
//! The limits of all are those of one real card (see `capabilities`), and so are the pages that `connectx4` asks for.
//! The later cards differ from it only in what makes Linux take other paths.

/// Who handles subnet-management packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Management {
    /// The driver, through QP0.
    Driver,
    /// The firmware: the virtual port lacks `has_smi`.
    Firmware,
    /// The port has this many planes, each managed apart (mlx5_ib's main.c `set_has_smi_cap`).
    Planes(u8),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Features {
    pub(crate) firmware: [u16; 3],
    /// The port is described by its virtual port's context, not by MADs. These cards also lack ConnectX-4's need for
    /// inline Ethernet headers.
    pub(super) ib_virt: bool,
    pub(super) management: Management,
    /// A virtual function's pages come from the physical function's driver.
    pub(super) is_virtual: bool,
    pub(super) init_pages: usize,
    /// Whether the flash has a link type.
    pub(super) choice_of_type: bool,
}

pub(crate) const CONNECTX4: Features = Features {
    firmware: [12, 28, 2006],
    ib_virt: false,
    management: Management::Driver,
    is_virtual: false,
    init_pages: 12_868,
    choice_of_type: true,
};

pub(crate) const CONNECTX6: Features =
    Features { firmware: [20, 41, 1000], ib_virt: true, init_pages: 1500, ..CONNECTX4 };

pub(crate) const CONNECTX4_IB: Features = Features { choice_of_type: false, ..CONNECTX4 };

pub(crate) const CONNECTX6_NO_SMI: Features = Features { management: Management::Firmware, ..CONNECTX6 };

pub(crate) const CONNECTX6_VF: Features = Features { is_virtual: true, choice_of_type: false, ..CONNECTX6_NO_SMI };

pub(crate) const CONNECTX7_MULTIPLANE: Features =
    Features { firmware: [28, 43, 1014], management: Management::Planes(2), ..CONNECTX6 };
