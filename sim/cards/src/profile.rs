//! Which card a model is.

use std::fmt;

use super::config::Shape;
use crate::{mlx4, mlx5};

/// The cards that one driver serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// ConnectX-3 and earlier.
    Mlx4,
    /// ConnectX-4 and later.
    Mlx5,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::Mlx4, Self::Mlx5];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.name() == name)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Features {
    Mlx4(mlx4::Features),
    Mlx5(mlx5::Features),
}

/// A card and its firmware.
#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    pub family: Family,
    /// The PCI device id.
    pub device_id: u16,
    pub(super) features: Features,
}

impl Profile {
    /// Every profile. The first of each family is its default. The ids are those of Linux's `mlx4_pci_table` and
    /// `mlx5_core_pci_table`.
    pub const ALL: [&Self; 11] = [
        &Self::new("connectx3", 0x1003, Features::Mlx4(mlx4::features::CONNECTX3)),
        &Self::new("connectx3-pro", 0x1007, Features::Mlx4(mlx4::features::CONNECTX3_PRO)),
        &Self::new("connectx2", 0x673c, Features::Mlx4(mlx4::features::CONNECTX2)),
        &Self::new("connectx3-unmixed", 0x1003, Features::Mlx4(mlx4::features::CONNECTX3_UNMIXED)),
        &Self::new("connectx3-ib", 0x1003, Features::Mlx4(mlx4::features::CONNECTX3_IB)),
        &Self::new("connectx4", 0x1013, Features::Mlx5(mlx5::features::CONNECTX4)),
        &Self::new("connectx4-ib", 0x1013, Features::Mlx5(mlx5::features::CONNECTX4_IB)),
        &Self::new("connectx6", 0x101b, Features::Mlx5(mlx5::features::CONNECTX6)),
        &Self::new("connectx6-no-smi", 0x101b, Features::Mlx5(mlx5::features::CONNECTX6_NO_SMI)),
        &Self::new("connectx6-vf", 0x101c, Features::Mlx5(mlx5::features::CONNECTX6_VF)),
        &Self::new("connectx7-multiplane", 0x1021, Features::Mlx5(mlx5::features::CONNECTX7_MULTIPLANE)),
    ];

    const fn new(name: &'static str, device_id: u16, features: Features) -> Self {
        let family = match features {
            Features::Mlx4(_) => Family::Mlx4,
            Features::Mlx5(_) => Family::Mlx5,
        };
        Self { name, family, device_id, features }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|profile| profile.name == name)
    }

    pub fn of(family: Family) -> impl Iterator<Item = &'static Self> {
        Self::ALL.into_iter().filter(move |profile| profile.family == family)
    }

    pub fn default_of(family: Family) -> &'static Self {
        Self::of(family).next().unwrap_or(Self::ALL[0])
    }

    /// How many ports the PCI function has.
    pub fn ports(&self) -> u8 {
        match self.family {
            Family::Mlx4 => 2,
            Family::Mlx5 => 1,
        }
    }

    pub fn firmware_version(&self) -> [u16; 3] {
        match &self.features {
            Features::Mlx4(features) => features.firmware,
            Features::Mlx5(features) => features.firmware,
        }
    }

    pub(crate) fn shape(&self) -> &'static Shape {
        match self.features {
            Features::Mlx4(_) => &mlx4::SHAPE,
            Features::Mlx5(_) => &mlx5::SHAPE,
        }
    }
}
