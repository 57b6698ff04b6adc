//! Values as bytes: integers are little-endian; text, bytes and lists follow a 32-bit count; an option follows a flag.

/// A value with a form on the socket.
pub trait Coded<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    /// `None` if `input` does not start with such a value.
    fn take(input: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Coded<'_> for $integer {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128);

impl Coded<'_> for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(u8::take(input)? != 0)
    }
}

impl<'a> Coded<'a> for &'a [u8] {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self);
    }
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let length = u32::take(input)? as usize;
        input.split_off(..length)
    }
}

impl Coded<'_> for String {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(str::from_utf8(Coded::take(input)?).ok()?.to_owned())
    }
}

impl<'a, T: Coded<'a>> Coded<'a> for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<'a, T: Coded<'a>> Coded<'a> for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

/// Appends what `body` does, after its 32-bit length.
pub fn put_sized(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    0u32.put(out);
    body(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Structures, coded as their fields in order. Those that can grow follow their length, and bytes after the known
/// fields are ignored.
macro_rules! records {
    (can_grow: $can_grow:literal; $($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Coded<'_> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let fields = |out: &mut Vec<u8>| {
                    $(self.$field.put(out);)*
                };
                if $can_grow { put_sized(out, fields) } else { fields(out) }
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let input = if $can_grow { &mut <&[u8] as Coded>::take(input)? } else { input };
                Some(Self { $($field: Coded::take(input)?,)* })
            }
        }
    )*};
}

/// Enumerations, coded as a byte for the kind and then its fields in order.
macro_rules! messages {
    ($($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $kind:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name<'a> {
            $($(#[$doc])* $variant $({ $($field: $type),* })?,)*
        }

        impl<'a> $name<'a> {
            /// Appends this message as a frame.
            pub fn write(&self, out: &mut Vec<u8>) {
                put_sized(out, |out| match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($kind);
                        $($($field.put(out);)*)?
                    })*
                });
            }

            /// Reads a frame's body. Bytes after the known fields are ignored, so that later versions can add some.
            pub fn read(mut body: &'a [u8]) -> Option<Self> {
                let input = &mut body;
                Some(match u8::take(input)? {
                    $($kind => Self::$variant $({ $($field: Coded::take(input)?),* })?,)*
                    _ => return None,
                })
            }
        }
    )*};
}

pub(crate) use {messages, records};
