//! What all records share: component masks, queries and tables.

use crate::layout::write_bits;
use crate::{Attribute, Field, Layout, Packet, class};

/// The bytes of an SA message before its first record.
pub const HEADER_SIZE: usize = 56;

/// A field of a record, with the bits of the component mask that select it or its parts.
#[derive(Clone, Copy, Debug)]
pub struct Component {
    pub(super) mask: u64,
    pub(super) offset: usize,
    pub(super) width: usize,
    /// The fields of the attribute that fills it. Without any, its parts are equal.
    pub(super) fields: &'static [Field],
}

impl Component {
    /// The offset and width of each part. In an attribute, a run of reserved bits counts as one, with no width.
    fn parts(&self) -> Vec<(usize, usize)> {
        if self.fields.is_empty() {
            let count = self.mask.count_ones() as usize;
            return (0..count).map(|part| (part * self.width / count, self.width / count)).collect();
        }
        let (mut parts, mut end) = (Vec::new(), 0);
        // The XDR fields have no component numbers: they fill a byte that was reserved when those were given out.
        for field in self.fields.iter().filter(|field| !field.name.starts_with("speed_ext2_")) {
            if field.offset > end {
                parts.push((end, 0));
            }
            parts.push((field.offset, field.width));
            end = field.offset + field.width;
        }
        parts
    }
}

/// An attribute that can be looked up by components.
pub trait Record: Attribute {
    const COMPONENTS: &'static [Component];
}

/// Declares layouts whose fields have component numbers, and for each field a constant with its mask.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        $name:ident[$size:expr] = $id:literal {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty = $offset:expr, $width:expr => $first:literal $(to $last:literal $(of $inner:ty)?)?;
        )*}
    )*) => {$(
        crate::layout! {
            $(#[$meta])*
            pub struct $name[$size] = $id {
                $($(#[$field_meta])* $field: $type = $offset, $width;)*
            }
        }

        crate::layout::paste! {
            impl $name {
                $(pub const [<$field:upper>]: u64 = (2 << [$($last,)? $first][0]) - (1 << $first);)*
            }

            impl super::Record for $name {
                const COMPONENTS: &'static [super::record::Component] = &[$(super::record::Component {
                    mask: Self::[<$field:upper>],
                    offset: $offset,
                    width: $width,
                    fields: [$($(<$inner as crate::Layout>::FIELDS,)?)? &[]][0],
                }),*];
            }
        }
    )*};
}
pub(super) use records;

/// A query that records match when they equal it in every component of its mask.
#[derive(Clone, Debug)]
pub struct Pattern<R> {
    wanted: R,
    significant: Vec<u8>,
}

impl<R: Record> Pattern<R> {
    pub fn new(wanted: R, mask: u64) -> Self {
        let mut significant = vec![0; R::SIZE];
        for component in R::COMPONENTS.iter().filter(|component| component.mask & mask != 0) {
            let chosen = (mask & component.mask) >> component.mask.trailing_zeros();
            for (part, (offset, width)) in component.parts().into_iter().enumerate() {
                if chosen >> part & 1 != 0 {
                    for done in (0..width).step_by(64) {
                        write_bits(&mut significant, component.offset + offset + done, (width - done).min(64), !0);
                    }
                }
            }
        }
        let used = significant.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        significant.truncate(used);
        Self { wanted, significant }
    }

    pub fn matches(&self, record: &R) -> bool {
        let pairs = self.wanted.as_bytes().iter().zip(record.as_bytes());
        pairs.zip(&self.significant).all(|((wanted, found), significant)| (wanted ^ found) & significant == 0)
    }
}

/// A request about `record`, of which `mask` says which components count.
pub fn request<A: Attribute>(method: u8, record: &A, mask: u64) -> Packet {
    Packet::request(class::SUBNET_ADMIN, method, A::ID, 0).with_sa_component_mask(mask).with_payload(record)
}

/// The records of a whole response to GetTable or GetMulti. A record that is cut short is left out.
pub fn table<L: Layout>(response: &[u8]) -> impl Iterator<Item = L> {
    let stride = usize::from(Packet::from_bytes(response).sa_attribute_offset()) * 8;
    let data = response.get(HEADER_SIZE..).filter(|_| stride != 0).unwrap_or_default();
    data.chunks_exact(stride.max(1)).map(L::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attr::PortInfo;
    use crate::sa::*;

    /// The one component number that tells `changed` from a zeroed record.
    fn component<R: Record>(changed: R) -> Vec<u32> {
        (0..64).filter(|bit| !Pattern::new(R::default(), 1 << bit).matches(&changed)).collect()
    }

    #[test]
    fn parts_of_attributes_have_the_numbers_that_opensm_gives_them() {
        let port = |info: PortInfo| component(PortInfoRecord::default().with_info(info));
        let info = PortInfo::default();
        assert_eq!(port(info.with_m_key(1)), [3]);
        assert_eq!(port(info.with_capability_mask(1)), [7]);
        assert_eq!(port(info.with_lmc(1)), [20]);
        assert_eq!(port(info.with_response_time(1)), [47]);
        assert_eq!(port(info.with_capability_mask2(1)), [53]);
        assert_eq!(port(info.with_speed_ext_enabled(1)), [57]);
        let node = NodeRecord::default();
        assert_eq!(component(node.with_info(node.info().with_vendor_id(1))), [13]);
        let inform = InformInfoRecord::default();
        assert_eq!(component(inform.with_info(inform.info().with_producer_type(1))), [15]);
        let mut service = ServiceRecord::default();
        service.0[175] = 1;
        assert_eq!(component(service), [36]);
        assert_eq!((PathRecord::SERVICE_ID, PathRecord::SL), (3, 1 << 15));
    }
}
