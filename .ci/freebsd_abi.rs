//! Prints a C file that compiles against FreeBSD's headers only if they agree with our declarations. Any 64-bit host
//! lays those out as FreeBSD does.

#[allow(dead_code, reason = "only the declarations are used")]
#[path = "../hw/src/devpci/abi.rs"]
mod abi;

use std::mem::offset_of;

use abi::*;

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! structure {
    ($ours:ident = $theirs:ident { $($field:ident = $member:ident),* }) => {
        let theirs = concat!("struct ", stringify!($theirs));
        // It does not compile if a field is left out.
        let _ = |$ours { $($field: _),* }: $ours| ();
        println!("SAME(sizeof({theirs}), {});", size_of::<$ours>());
        $(
            let (member, size) = (stringify!($member), size_of_field(|ours: &$ours| &ours.$field));
            println!("SAME(offsetof({theirs}, {member}), {});", offset_of!($ours, $field));
            println!("SAME(sizeof((({theirs} *)0)->{member}), {size});");
        )*
    };
}

macro_rules! numbers {
    ($($name:ident),*) => { $(println!("SAME({}, {:#x});", stringify!($name), $name);)* };
}

fn main() {
    for header in ["sys/types", "sys/ioccom", "sys/memrange", "sys/pciio", "vm/vm", "pthread", "stddef"] {
        println!("#include <{header}.h>");
    }
    println!("#define SAME(theirs, ours) _Static_assert((theirs) == (ours), #theirs)");
    structure!(Selector = pcisel { domain = pc_domain, bus = pc_bus, slot = pc_dev, function = pc_func });
    structure!(ConfigIo = pci_io { selector = pi_sel, register = pi_reg, width = pi_width, data = pi_data });
    structure!(BarMmap = pci_bar_mmap {
        map_base = pbm_map_base, map_length = pbm_map_length, bar_length = pbm_bar_length, bar_offset = pbm_bar_off,
        selector = pbm_sel, register = pbm_reg, flags = pbm_flags, memory_attribute = pbm_memattr
    });
    structure!(MemoryExtract = mem_extract {
        virtual_address = me_vaddr, physical_address = me_paddr, domain = me_domain, state = me_state, padding = pad1
    });
    numbers!(PCIOCREAD, PCIOCWRITE, PCIOCATTACHED, PCIOCBARMMAP, MEM_EXTRACT_PADDR);
    numbers!(PCIIO_BAR_MMAP_RW, ME_STATE_MAPPED, VM_MEMATTR_DEVICE);
}
