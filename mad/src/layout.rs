//! Wire structures whose fields are declared once, by name, bit offset and width.
//!
//! Offsets count from the most significant bit of the first byte, as InfiniBand's tables do. A structure owns an
//! array of its full size, and the macro checks at compile time that each field lies inside it, so no accessor can
//! panic. Reserved bits and unknown values pass through untouched.

use crate::Show;

/// One field of a [`Layout`], for text dumps and JSON.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The accessor's name, which is also the JSON key.
    pub name: &'static str,
    /// What the stock tools call it.
    pub label: &'static str,
    pub offset: usize,
    pub width: usize,
    pub show: Show,
}

impl Field {
    /// The field's value, or its first 64 bits. Bytes missing from `data` read as zero.
    pub fn number(&self, data: &[u8]) -> u64 {
        read_bits(data, self.offset, self.width.min(64))
    }

    /// The bytes that hold the field, as far as `data` has them.
    pub fn bytes<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        let end = (self.offset + self.width).div_ceil(8).min(data.len());
        data.get(self.offset / 8..end).unwrap_or_default()
    }
}

/// Reads up to 64 bits. Bytes past the end read as zero.
#[inline(always)]
pub fn read_bits(data: &[u8], offset: usize, width: usize) -> u64 {
    let (first, end) = (offset / 8, (offset + width).div_ceil(8));
    let mut window = [0; 16];
    copy_prefix(&mut window[16 - (end - first)..], data.get(first..).unwrap_or_default());
    ((u128::from_be_bytes(window) >> (end * 8 - offset - width)) & ((1 << width) - 1)) as u64
}

/// Writes the low `width` bits of `value`, up to 64. Bytes past the end are left out.
#[inline(always)]
pub fn write_bits(data: &mut [u8], offset: usize, width: usize, value: u64) {
    let (first, end) = (offset / 8, (offset + width).div_ceil(8));
    let Some(target) = data.get_mut(first..) else { return };
    let start = 16 - (end - first);
    let mut window = [0; 16];
    copy_prefix(&mut window[start..], target);
    let shift = end * 8 - offset - width;
    let mask = ((1u128 << width) - 1) << shift;
    let merged = (u128::from_be_bytes(window) & !mask) | ((u128::from(value) << shift) & mask);
    copy_prefix(target, &merged.to_be_bytes()[start..]);
}

/// Copies as many leading bytes as both slices have.
#[inline(always)]
pub fn copy_prefix(to: &mut [u8], from: &[u8]) {
    let length = to.len().min(from.len());
    to[..length].copy_from_slice(&from[..length]);
}

/// What a field can hold: an integer, a flag, an array of bytes or another layout.
pub trait Value: Copy {
    const BITS: usize;
    /// Whether the field must start on a byte and be exactly `BITS` wide.
    const WHOLE_BYTES: bool;
    fn read(data: &[u8], offset: usize, width: usize) -> Self;
    fn write(self, data: &mut [u8], offset: usize, width: usize);
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            const BITS: usize = <$integer>::BITS as usize;
            const WHOLE_BYTES: bool = false;
            #[inline(always)]
            fn read(data: &[u8], offset: usize, width: usize) -> Self {
                read_bits(data, offset, width) as Self
            }
            #[inline(always)]
            fn write(self, data: &mut [u8], offset: usize, width: usize) {
                write_bits(data, offset, width, self.into());
            }
        }
    )*};
}
integer_values!(u8, u16, u32, u64);

impl Value for bool {
    const BITS: usize = 1;
    const WHOLE_BYTES: bool = false;
    #[inline(always)]
    fn read(data: &[u8], offset: usize, width: usize) -> Self {
        read_bits(data, offset, width) != 0
    }
    #[inline(always)]
    fn write(self, data: &mut [u8], offset: usize, width: usize) {
        write_bits(data, offset, width, self.into());
    }
}

impl<const N: usize> Value for [u8; N] {
    const BITS: usize = N * 8;
    const WHOLE_BYTES: bool = true;
    #[inline(always)]
    fn read(data: &[u8], offset: usize, _: usize) -> Self {
        let mut value = [0; N];
        copy_prefix(&mut value, data.get(offset / 8..).unwrap_or_default());
        value
    }
    #[inline(always)]
    fn write(self, data: &mut [u8], offset: usize, _: usize) {
        copy_prefix(data.get_mut(offset / 8..).unwrap_or_default(), &self);
    }
}

/// A GID: the subnet prefix in the high half, the GUID in the low.
impl Value for u128 {
    const BITS: usize = 128;
    const WHOLE_BYTES: bool = true;
    #[inline(always)]
    fn read(data: &[u8], offset: usize, width: usize) -> Self {
        Self::from_be_bytes(Value::read(data, offset, width))
    }
    #[inline(always)]
    fn write(self, data: &mut [u8], offset: usize, width: usize) {
        self.to_be_bytes().write(data, offset, width);
    }
}

/// A structure declared with [`layout!`](crate::layout!).
pub trait Layout: Copy + Default {
    const SIZE: usize;
    const FIELDS: &'static [Field];
    /// Takes the first `SIZE` bytes; missing ones are zero.
    fn from_bytes(bytes: &[u8]) -> Self;
    fn as_bytes(&self) -> &[u8];
}

/// A layout that travels under an attribute id.
pub trait Attribute: Layout {
    const ID: u16;
}

/// Declares a wire structure: its size in bytes, an optional attribute id, and for each field its type, bit offset,
/// width, and optionally the stock tools' label and the way they [`Show`] it.
///
/// ```
/// # use qpzero_mad as mad;
/// mad::layout! {
///     /// An example.
///     pub struct Example[4] = 0x15 {
///         lid: u16 = 0, 16, "Lid";
///         state: u8 = 20, 4, "LinkState", PortState;
///     }
/// }
/// let example = Example::default().with_lid(0x102).with_state(4);
/// assert_eq!((example.0, example.state()), ([1, 2, 4, 0], 4));
/// ```
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident[$size:expr] $(= $id:literal)? {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty = $offset:expr, $width:expr $(, $label:literal $(, $show:ident)?)?;
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        $visibility struct $name(pub [u8; $size]);

        const _: () = {$(
            check_field::<$type>($offset, $width);
            )*
            #[allow(dead_code)]
            const fn check_field<T: $crate::layout::Value>(offset: usize, width: usize) {
                assert!(offset + width <= $size * 8, "a field ends outside its structure");
                assert!(width <= T::BITS, "a field is wider than its type");
                assert!(!T::WHOLE_BYTES || (offset % 8 == 0 && width == T::BITS), "a field must be whole bytes");
            }
        };

        $crate::layout::paste! {
            #[allow(dead_code)]
            impl $name {$(
                $(#[$field_meta])*
                #[inline]
                pub fn $field(&self) -> $type {
                    $crate::layout::Value::read(&self.0, $offset, $width)
                }
                #[inline]
                pub fn [<set_ $field>](&mut self, value: $type) {
                    $crate::layout::Value::write(value, &mut self.0, $offset, $width);
                }
                #[inline]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: $type) -> Self {
                    self.[<set_ $field>](value);
                    self
                }
            )*}
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self([0; $size])
            }
        }

        impl $crate::Layout for $name {
            const SIZE: usize = $size;
            const FIELDS: &'static [$crate::Field] = &[$($crate::Field {
                name: stringify!($field),
                label: [$($label,)? stringify!($field)][0],
                offset: $offset,
                width: $width,
                show: [$($($crate::Show::$show,)?)? $crate::Show::Decimal][0],
            }),*];
            #[inline]
            fn from_bytes(bytes: &[u8]) -> Self {
                Self($crate::layout::Value::read(bytes, 0, $size * 8))
            }
            #[inline]
            fn as_bytes(&self) -> &[u8] {
                &self.0
            }
        }

        impl $crate::layout::Value for $name {
            const BITS: usize = $size * 8;
            const WHOLE_BYTES: bool = true;
            #[inline]
            fn read(data: &[u8], offset: usize, width: usize) -> Self {
                Self($crate::layout::Value::read(data, offset, width))
            }
            #[inline]
            fn write(self, data: &mut [u8], offset: usize, width: usize) {
                $crate::layout::Value::write(self.0, data, offset, width);
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                $crate::layout::debug(f, stringify!($name), <Self as $crate::Layout>::FIELDS, &self.0)
            }
        }

        $(impl $crate::Attribute for $name {
            const ID: u16 = $id;
        })?
    )*};
}

#[doc(hidden)]
pub use pastey::paste;

#[doc(hidden)]
pub fn debug(f: &mut std::fmt::Formatter<'_>, name: &str, fields: &[Field], data: &[u8]) -> std::fmt::Result {
    if fields.is_empty() {
        return write!(f, "{name}({data:02x?})");
    }
    let mut out = f.debug_struct(name);
    for field in fields {
        match field.width {
            ..=64 => out.field(field.name, &format_args!("{:#x}", field.number(data))),
            _ => out.field(field.name, &format_args!("{:02x?}", field.bytes(data))),
        };
    }
    out.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_agree_with_a_reading_of_one_bit_at_a_time() {
        let mut random = fastrand::Rng::with_seed(1);
        let bit = |data: &[u8], at: usize| data.get(at / 8).map_or(0, |byte| u64::from(byte >> (7 - at % 8)) & 1);
        for _ in 0..5000 {
            let before: [u8; 12] = std::array::from_fn(|_| random.u8(..));
            let (offset, width, value) = (random.usize(..110), random.usize(1..=64), random.u64(..));
            let expected = (offset..offset + width).fold(0, |sum, at| sum << 1 | bit(&before, at));
            assert_eq!(read_bits(&before, offset, width), expected);

            let mut after = before;
            write_bits(&mut after, offset, width, value);
            for at in 0..96 {
                let inside = (offset..offset + width).contains(&at);
                let expected = if inside { value >> (offset + width - 1 - at) & 1 } else { bit(&before, at) };
                assert_eq!(bit(&after, at), expected);
            }
        }
    }
}
