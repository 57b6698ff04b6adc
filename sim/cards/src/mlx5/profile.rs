//! The functions that the model can be.
//!
//! The limits of all are those of one real card (see `capabilities`), and so are the pages that `connectx4` asks for.
//! The later cards differ from it only in what makes Linux take other paths.

use crate::{Kind, Profile};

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
pub(crate) struct Traits {
    pub(super) firmware: [u16; 3],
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

const CONNECTX4: Traits = Traits {
    firmware: [12, 28, 2006],
    ib_virt: false,
    management: Management::Driver,
    is_virtual: false,
    init_pages: 12_868,
    choice_of_type: true,
};

const CONNECTX6: Traits = Traits { firmware: [20, 41, 1000], ib_virt: true, init_pages: 1500, ..CONNECTX4 };

/// The first is the default. The ids are those of mlx5/core/main.c `mlx5_core_pci_table`.
pub(crate) const PROFILES: [Profile; 6] = [
    Profile::new("connectx4", 0x1013, Kind::Mlx5(CONNECTX4)),
    Profile::new("connectx4-ib", 0x1013, Kind::Mlx5(Traits { choice_of_type: false, ..CONNECTX4 })),
    Profile::new("connectx6", 0x101b, Kind::Mlx5(CONNECTX6)),
    Profile::new("connectx6-no-smi", 0x101b, Kind::Mlx5(Traits { management: Management::Firmware, ..CONNECTX6 })),
    Profile::new(
        "connectx6-vf",
        0x101c,
        Kind::Mlx5(Traits { management: Management::Firmware, is_virtual: true, choice_of_type: false, ..CONNECTX6 }),
    ),
    Profile::new(
        "connectx7-multiplane",
        0x1021,
        Kind::Mlx5(Traits { firmware: [28, 43, 1014], management: Management::Planes(2), ..CONNECTX6 }),
    ),
];
