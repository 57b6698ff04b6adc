//! The VFIO requests that we use, as safe functions. Numbers are from Linux's include/uapi/linux/vfio.h.
#![allow(unsafe_code, reason = "ioctl is a foreign function")]

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use nix::errno::Errno;
use vfio_bindings::bindings::vfio::*;

use crate::{HostMemory, UserPages};

const GET_API_VERSION: u32 = 0;
const CHECK_EXTENSION: u32 = 1;
const SET_IOMMU: u32 = 2;
const GROUP_GET_STATUS: u32 = 3;
const GROUP_SET_CONTAINER: u32 = 4;
const GROUP_GET_DEVICE_FD: u32 = 6;
const DEVICE_GET_REGION_INFO: u32 = 8;
const DEVICE_GET_IRQ_INFO: u32 = 9;
const DEVICE_SET_IRQS: u32 = 10;
const DEVICE_RESET: u32 = 11;
const IOMMU_GET_INFO: u32 = 12;
const IOMMU_MAP_DMA: u32 = 13;
const IOMMU_UNMAP_DMA: u32 = 14;

/// # Safety
///
/// If the request takes a pointer, `argument` must be valid for all that the kernel reads and writes through it.
unsafe fn request<T>(file: &File, number: u32, argument: *const T) -> nix::Result<c_int> {
    let code = nix::request_code_none!(VFIO_TYPE, VFIO_BASE + number);
    // SAFETY: the descriptor is open, and the caller vouches for the argument.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), code, argument) })
}

fn request_by_value<const NUMBER: u32>(file: &File, value: u32) -> nix::Result<c_int> {
    const { assert!(matches!(NUMBER, GET_API_VERSION | CHECK_EXTENSION | SET_IOMMU | DEVICE_RESET)) };
    // SAFETY: those requests follow no pointer.
    unsafe { request(file, NUMBER, std::ptr::without_provenance::<()>(value as usize)) }
}

fn size<T>() -> u32 {
    size_of::<T>() as u32
}

/// Whether a container speaks our version of the interface and has an IOMMU driver that we can use.
pub fn is_usable(container: &File) -> nix::Result<bool> {
    Ok(request_by_value::<GET_API_VERSION>(container, 0)? as u32 == VFIO_API_VERSION
        && request_by_value::<CHECK_EXTENSION>(container, VFIO_TYPE1v2_IOMMU)? > 0)
}

pub fn set_iommu(container: &File) -> nix::Result<()> {
    request_by_value::<SET_IOMMU>(container, VFIO_TYPE1v2_IOMMU).map(drop)
}

/// Whether no device of the group has a driver that does DMA of its own.
pub fn is_viable(group: &File) -> nix::Result<bool> {
    let mut status = vfio_group_status { argsz: size::<vfio_group_status>(), flags: 0 };
    // SAFETY: the kernel writes at most `argsz` bytes of this struct.
    unsafe { request(group, GROUP_GET_STATUS, &raw mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

pub fn set_container(group: &File, container: &File) -> nix::Result<()> {
    let descriptor = container.as_raw_fd();
    // SAFETY: the kernel reads one int.
    unsafe { request(group, GROUP_SET_CONTAINER, &raw const descriptor) }.map(drop)
}

pub fn open_device(group: &File, name: &CStr) -> nix::Result<File> {
    // SAFETY: the kernel reads a terminated string, and returns a new descriptor that nothing else owns.
    unsafe { request(group, GROUP_GET_DEVICE_FD, name.as_ptr()).map(|descriptor| File::from_raw_fd(descriptor)) }
}

pub fn region(device: &File, index: u32) -> nix::Result<vfio_region_info> {
    let mut info = vfio_region_info { argsz: size::<vfio_region_info>(), index, ..Default::default() };
    // SAFETY: the kernel writes at most `argsz` bytes of this struct.
    unsafe { request(device, DEVICE_GET_REGION_INFO, &raw mut info) }?;
    Ok(info)
}

pub fn msix_vectors(device: &File) -> nix::Result<u32> {
    let mut info = vfio_irq_info { argsz: size::<vfio_irq_info>(), index: VFIO_PCI_MSIX_IRQ_INDEX, flags: 0, count: 0 };
    // SAFETY: the kernel writes at most `argsz` bytes of this struct.
    unsafe { request(device, DEVICE_GET_IRQ_INFO, &raw mut info) }?;
    Ok(info.count)
}

/// Routes the first MSI-X vectors to these eventfds. With none, disables MSI-X.
pub fn set_msix(device: &File, events: &[RawFd]) -> nix::Result<()> {
    let data = if events.is_empty() { VFIO_IRQ_SET_DATA_NONE } else { VFIO_IRQ_SET_DATA_EVENTFD };
    let count = events.len() as u32;
    // `vfio_irq_set`: argsz, flags, index, start and count, then the descriptors.
    let mut words =
        vec![size::<vfio_irq_set>() + 4 * count, data | VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_PCI_MSIX_IRQ_INDEX, 0, count];
    words.extend(events.iter().map(|event| event.cast_unsigned()));
    // SAFETY: the kernel reads `argsz` bytes, which is the length of `words`.
    unsafe { request(device, DEVICE_SET_IRQS, words.as_ptr()) }.map(drop)
}

pub fn reset(device: &File) -> nix::Result<()> {
    request_by_value::<DEVICE_RESET>(device, 0).map(drop)
}

/// The device addresses that the IOMMU can map, if the kernel says.
pub fn address_ranges(container: &File) -> nix::Result<Option<Vec<Range<u64>>>> {
    let mut info = [0u8; 4096];
    let argsz = info.len() as u32;
    info[..4].copy_from_slice(&argsz.to_ne_bytes());
    // SAFETY: the kernel copies at most `argsz` bytes, which is the length of `info`.
    unsafe { request(container, IOMMU_GET_INFO, info.as_mut_ptr()) }?;
    Ok(parse_address_ranges(&info))
}

/// Walks the capability chain of `vfio_iommu_type1_info` to `vfio_iommu_type1_info_cap_iova_range`.
fn parse_address_ranges(info: &[u8]) -> Option<Vec<Range<u64>>> {
    let u32_at = |at: usize| Some(u32::from_ne_bytes(*info.get(at..)?.first_chunk()?) as usize);
    let u64_at = |at: usize| Some(u64::from_ne_bytes(*info.get(at..)?.first_chunk()?));
    let mut capability = u32_at(std::mem::offset_of!(vfio_iommu_type1_info, cap_offset)).filter(|&at| at != 0)?;
    while u32::from(u16::from_ne_bytes(*info.get(capability..)?.first_chunk()?)) != VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE
    {
        capability = u32_at(capability + 4).filter(|&next| next > capability)?;
    }
    let pairs = (0..u32_at(capability + 8)?).map(|index| capability + 16 + 16 * index);
    pairs.map(|at| Some(u64_at(at)?..u64_at(at + 8)?.saturating_add(1))).collect()
}

/// Pins pages of this process and lets the container's devices reach them, from the address `iova` on.
///
/// # Safety
///
/// If they are writable, their owner must expect the device's writes.
pub unsafe fn map_pages(container: &File, pages: &UserPages, iova: u64) -> nix::Result<()> {
    let map = vfio_iommu_type1_dma_map {
        argsz: size::<vfio_iommu_type1_dma_map>(),
        flags: VFIO_DMA_MAP_FLAG_READ | if pages.is_writable { VFIO_DMA_MAP_FLAG_WRITE } else { 0 },
        vaddr: pages.address,
        iova,
        size: pages.length,
    };
    // SAFETY: the kernel reads this struct. The caller vouches for the writes, and the kernel keeps the pages
    // pinned, so they cannot be reused while the device can reach them.
    unsafe { request(container, IOMMU_MAP_DMA, &raw const map) }.map(drop)
}

pub fn map_dma(container: &File, memory: &HostMemory, iova: u64) -> nix::Result<()> {
    // SAFETY: `HostMemory` expects the device's writes.
    unsafe { map_pages(container, &UserPages::of(memory), iova) }
}

pub fn unmap_dma(container: &File, addresses: &Range<u64>) -> nix::Result<()> {
    let mut unmap = vfio_iommu_type1_dma_unmap {
        argsz: size::<vfio_iommu_type1_dma_unmap>(),
        iova: addresses.start,
        size: addresses.end - addresses.start,
        ..Default::default()
    };
    // SAFETY: the kernel reads and writes at most `argsz` bytes of this struct.
    unsafe { request(container, IOMMU_UNMAP_DMA, &raw mut unmap) }.map(drop)
}
