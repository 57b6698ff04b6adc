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
pub(crate) enum Kind {
    Mlx4(mlx4::Capabilities),
    Mlx5(mlx5::Traits),
}

/// A card and its firmware.
#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    pub family: Family,
    /// The PCI device id.
    pub device_id: u16,
    pub(super) kind: Kind,
}

impl Profile {
    /// Every profile. The first of each family is its default.
    pub const ALL: [&Self; 11] = {
        let [a, b, c, d, e] = &mlx4::PROFILES;
        let [f, g, h, i, j, k] = &mlx5::PROFILES;
        [a, b, c, d, e, f, g, h, i, j, k]
    };

    pub(crate) const fn new(name: &'static str, device_id: u16, kind: Kind) -> Self {
        let family = match kind {
            Kind::Mlx4(_) => Family::Mlx4,
            Kind::Mlx5(_) => Family::Mlx5,
        };
        Self { name, family, device_id, kind }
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

    pub(crate) fn shape(&self) -> &'static Shape {
        match self.kind {
            Kind::Mlx4(_) => &mlx4::SHAPE,
            Kind::Mlx5(_) => &mlx5::SHAPE,
        }
    }
}
